-- Opens every cache script. KEYS[1] is a hash that orders reads and invalidations:
--   clock       the reading of the latest invalidation, which is every read's fence
--   all         the reading of the latest one that may cover any key
--   <slot>      the same for the keys of one of 4,096 slots
--   floor       records that were read from the upstream before this reading are void
--   prefix:...  the same for the keys under one prefix; purge.lua has more
--   unstamped   the reading that records of the first release count as, since they have none
--   history     the replication ID of the server that the readings were taken on
--   witness     what the client that last reported a loss had seen
-- In one key, they are lost together or not at all.
--
-- ARGV[1] is the channel of invalidations. ARGV[2] and ARGV[3] are the history and the clock that
-- the client last saw. Each script's own arguments follow.
local channel, seen_history, seen_clock = ARGV[1], ARGV[2], tonumber(ARGV[3])

local function read(field)
  return redis.call('HGET', KEYS[1], field)
end

local function reading(field)
  return tonumber(read(field)) or 0
end

local function write(field, value)
  -- A full server lets a script write once it has begun to, and deleting is always allowed.
  redis.call('HDEL', KEYS[1], field)
  redis.call('HSET', KEYS[1], field, value)
end

local clock = read('clock')

-- Moves the clock above every earlier reading, and notes the new one in each of these fields.
local function advance(...)
  local time = redis.call('TIME')
  local last = math.max(tonumber(clock) or 0, seen_clock)
  clock = string.format('%.0f', math.max(last + 1, time[1] * 1e6 + time[2]))
  for _, field in ipairs({ 'clock', ... }) do
    write(field, clock)
  end
end

local function slot(key)
  return string.sub(redis.sha1hex(key), 1, 3)
end

local function prefix_field(prefix)
  return 'prefix:' .. string.sub(redis.sha1hex(prefix), 1, 16)
end

-- A server takes a new replication ID when it starts and when it is promoted, which is when it may
-- have lost invalidations. The ID is empty for a user who may not run INFO.
local info = redis.pcall('INFO', 'replication')
info = type(info) == 'string' and info or ''
if string.find(info, 'role:slave', 1, true) then
  return redis.error_reply('READONLY the server is a replica')
end
local history = string.match(info, 'master_replid:(%x+)') or ''

local recorded = read('history')
local has_lost = false
if history ~= '' and history ~= recorded then
  has_lost = recorded ~= false
  write('history', history)
end
-- The client may have sent invalidations that this server does not have. One report of that is
-- enough, however many of the client's commands are under way.
if (seen_history ~= '' and seen_history ~= history) or seen_clock > (tonumber(clock) or 0) then
  local witness = seen_history .. ' ' .. ARGV[3]
  has_lost = has_lost or read('witness') ~= witness
  write('witness', witness)
end

if has_lost then
  advance('all', 'floor')
  redis.call('PUBLISH', channel, 'prefix ')
elseif not clock then
  -- The hash is new, or was evicted along with its notes of purges.
  advance('all', 'floor', 'unstamped')
end

local function reply(value)
  return { history, clock, value or false }
end

