-- Gives the record in KEYS[2], unless it is void. If it has over ARGV[4] bytes, gives its length.
local record = redis.call('GET', KEYS[2])
if not record then
  return reply()
end

local void_before = reading('floor')
for length in string.gmatch(read('lengths') or '', '%d+') do
  local prefix = string.sub(KEYS[2], 1, tonumber(length))
  void_before = math.max(void_before, reading(prefix_field(prefix)))
end
local stamp = string.match(string.sub(record, 1, 24), '^SWr1(%d+)$')
if (tonumber(stamp) or reading('unstamped')) < void_before then
  redis.call('UNLINK', KEYS[2])
  return reply()
end
return reply(#record > tonumber(ARGV[4]) and #record or record)
