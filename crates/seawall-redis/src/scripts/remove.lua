-- Invalidates KEYS[2], and publishes ARGV[2] on the channel ARGV[1].
redis.call('UNLINK', KEYS[2])
advance(slot(KEYS[2]))
redis.call('PUBLISH', ARGV[1], ARGV[2])
