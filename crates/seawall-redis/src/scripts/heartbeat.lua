-- Publishes on the channel ARGV[4], to which only the client that runs this subscribes.
redis.call('PUBLISH', ARGV[4], '')
return reply()
