-- The answer of an operation that declines. It must have changed nothing. Python raises it as Refused.

return function(code, detail)
  return { refused = code, detail = detail }
end
