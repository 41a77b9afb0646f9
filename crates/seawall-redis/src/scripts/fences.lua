-- Opens every cache script. KEYS[1] is a hash that orders reads and invalidations:
--   clock   the reading of the latest invalidation, which is every read's fence
--   all     the reading of the latest one that may cover any key
--   <slot>  the same for the keys of one of 4,096 slots
-- In one key, they are lost together or not at all. The clock then starts again above every
-- earlier reading, and fences off the reads that came before.
local function advance(field)
  local time = redis.call('TIME')
  local last = tonumber(redis.call('HGET', KEYS[1], 'clock')) or 0
  local reading = string.format('%.0f', math.max(last + 1, time[1] * 1e6 + time[2]))
  -- A full server lets a script write once it has begun to, and deleting is always allowed.
  redis.call('HDEL', KEYS[1], 'clock')
  redis.call('HSET', KEYS[1], 'clock', reading, field, reading)
  return reading
end

local function slot(key)
  return string.sub(redis.sha1hex(key), 1, 3)
end

local clock = redis.call('HGET', KEYS[1], 'clock') or advance('all')
