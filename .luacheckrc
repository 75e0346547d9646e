std = 'lua51'
max_line_length = 120
read_globals = { 'cjson', 'cmsgpack' }

-- Any other file reaches Redis through engine/db.lua, which can undo its writes.
for _, name in ipairs({ 'clock', 'db', 'transaction' }) do
  files['**/engine/' .. name .. '.lua'] = { read_globals = { 'redis' } }
end
