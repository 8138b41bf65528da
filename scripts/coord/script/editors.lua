-- What editors do to a script. Few scripts need this, so a worker does not load it unless one does.
local editors = {}

---@param source string
---@return string
function editors.from_utf16(source)
  local format, pieces, at = source:byte() == 0xff and "<I2" or ">I2", {}, 3
  while at < #source do
    local code = format:unpack(source, at)
    if code >= 0xd800 and code < 0xdc00 and at + 2 < #source then
      at = at + 2
      code = 0x10000 + (code - 0xd800) * 0x400 + format:unpack(source, at) % 0x400
    end
    pieces[#pieces + 1], at = utf8.char(code), at + 2
  end
  return table.concat(pieces)
end

---What a web page or a word processor puts in code, and is hard to see there.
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
function editors.name_lookalike(problem, text)
  local number, byte = problem:match(":(%d+): .* near '<\\(%d+)>'$")
  local lines = (text:gsub("\r\n?", "\n") .. "\n"):gmatch("(.-)\n")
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

return editors
