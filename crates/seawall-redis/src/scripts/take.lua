-- Takes a token from the bucket KEYS[1], which gains one every ARGV[1] microseconds and holds ARGV[2].
-- Gives 0, or the microseconds until there is one.
--
-- The record is "tokens missing, and when", so it means the same after the rate has changed.
local interval, burst = tonumber(ARGV[1]), tonumber(ARGV[2])
local time = redis.call('TIME')
local now = time[1] * 1e6 + time[2]

local spent, at = string.match(redis.call('GET', KEYS[1]) or '', '^(%d+%.%d+) (%d+)$')
spent, at = math.min(tonumber(spent) or 0, burst), tonumber(at) or now
spent = math.max(0, spent - math.max(0, now - at) / interval)

local wait = math.max(0, math.ceil((spent + 1 - burst) * interval))
if wait == 0 then
  spent = spent + 1
end
-- If the clock has been set back, refilling starts again from here.
if wait == 0 or now < at then
  local life = string.format('%.0f', spent * interval / 1000 + 1000)
  redis.call('SET', KEYS[1], string.format('%.9f %.0f', spent, now), 'PX', life)
end
return wait
