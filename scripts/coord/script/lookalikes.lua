-- Explains a syntax error that a character pasted from a web page or a word processor has caused.
local lookalikes = {}

---Characters that look like ASCII or are invisible.
local LOOKALIKES = {
  { "\u{a0}", "a no-break space" },
  { "\u{200b}", "a zero-width space" },
  { "\u{feff}", "a byte-order mark" },
  { "\u{201c}", "a curly quote" },
  { "\u{2018}", "a curly quote" },
  { "\u{2013}", "a dash in place of - or --" },
  { "\u{2014}", "a dash in place of - or --" },
}

---@param problem string a syntax error
---@param text string
---@return string
function lookalikes.explain(problem, text)
  local number, byte = problem:match(":(%d+): .*'<\\(%d+)>'$")
  local lines = (text .. "\n"):gmatch("(.-)\n")
  local line = ""
  for _ = 1, tonumber(number) or 0 do
    line = lines() or ""
  end
  for _, pair in ipairs(LOOKALIKES) do
    if pair[1]:byte() == tonumber(byte) and line:find(pair[1], 1, true) then
      return ("%s: the line has %s (U+%04X)"):format(problem, pair[2], utf8.codepoint(pair[1]))
    end
  end
  return problem
end

return lookalikes
