-- Gives the fence and the value of KEYS[2].
return { clock, redis.call('GET', KEYS[2]) }
