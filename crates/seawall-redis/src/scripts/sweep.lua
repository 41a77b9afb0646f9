-- One step of invalidating the keys that match ARGV[3], from the cursor ARGV[4]. Gives the next
-- cursor. The last step publishes ARGV[2] on the channel ARGV[1].
if ARGV[4] == '0' then
  advance('all')
end
local found = redis.call('SCAN', ARGV[4], 'MATCH', ARGV[3], 'COUNT', 1000)
for _, key in ipairs(found[2]) do
  redis.call('UNLINK', key)
end
if found[1] == '0' then
  redis.call('PUBLISH', ARGV[1], ARGV[2])
end
return found[1]
