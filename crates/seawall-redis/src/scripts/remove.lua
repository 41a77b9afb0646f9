-- Invalidates KEYS[2], and publishes ARGV[4].
redis.call('UNLINK', KEYS[2])
advance(slot(KEYS[2]))
redis.call('PUBLISH', channel, ARGV[4])
return reply()
