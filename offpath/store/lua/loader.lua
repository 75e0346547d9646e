-- The start of the library. Redis has no `require`, so library.py wraps each other file in a function under `sources`.
-- They run on the first call, since Redis hides Lua's standard library while it loads a function.

local sources, modules, loading = {}, {}, {}

local function require(name)
  if modules[name] == nil then
    assert(not loading[name], 'modules require each other in a circle: ' .. name)
    loading[name] = true
    modules[name] = assert(sources[name], 'there is no module ' .. name)(require) or true
  end
  return modules[name]
end

return sources, require
