-- Invalidates the keys that start with ARGV[5], and publishes ARGV[4].
--
-- It does not look for them. It leaves a note, which get.lua compares with each record's stamp:
--   lengths   the lengths of the prefixes that have had a note, so that a read looks up only those
--   purges    how many purges there have been
--   ring:<n>  the field and the reading of each of the latest 16,384
local field, length = prefix_field(ARGV[5]), ' ' .. #ARGV[5] .. ' '
advance('all', field)
local lengths = read('lengths') or ''
if not string.find(lengths, length, 1, true) then
  write('lengths', lengths .. length)
end

-- The oldest note makes room. Unless its prefix was purged again, all older records become void.
local count = reading('purges') + 1
local place = 'ring:' .. count % 16384
local old_field, old_reading = string.match(read(place) or '', '^(%S+) (%d+)$')
if old_field and read(old_field) == old_reading then
  redis.call('HDEL', KEYS[1], old_field)
  if tonumber(old_reading) > reading('floor') then
    write('floor', old_reading)
  end
end
write(place, field .. ' ' .. clock)
write('purges', count)
redis.call('PUBLISH', channel, ARGV[4])
return reply()
