-- Stores ARGV[4] under KEYS[2] for ARGV[5] milliseconds, unless it was invalidated after fence ARGV[6].
if math.max(reading('all'), reading(slot(KEYS[2]))) <= tonumber(ARGV[6]) then
  redis.call('SET', KEYS[2], ARGV[4], 'PX', ARGV[5])
end
return reply()
