-- Stores ARGV[1] under KEYS[2] for ARGV[2] milliseconds, unless it was invalidated after fence ARGV[3].
for _, reading in ipairs(redis.call('HMGET', KEYS[1], 'all', slot(KEYS[2]))) do
  if (tonumber(reading) or 0) > tonumber(ARGV[3]) then
    return
  end
end
redis.call('SET', KEYS[2], ARGV[1], 'PX', ARGV[2])
