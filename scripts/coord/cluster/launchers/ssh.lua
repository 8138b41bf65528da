-- The ssh launcher. COORD_SSH replaces the word `ssh`, as in COORD_SSH="ssh -p 2222".

---ssh hands the remote shell one line, so each word is quoted for it.
---@param word string
---@return string
local function quoted(word)
  return "'" .. word:gsub("'", [['\'']]) .. "'"
end

---@type coord.Launcher
return function(host, agent)
  local command = {}
  for word in (os.getenv("COORD_SSH") or ""):gmatch("%S+") do
    table.insert(command, word)
  end
  command[1] = command[1] or "ssh"
  for word in ("-T -o BatchMode=yes -o ConnectTimeout=30 --"):gmatch("%S+") do
    table.insert(command, word)
  end
  table.insert(command, host.user and host.user .. "@" .. host.name or host.name)
  for _, word in ipairs(agent) do
    table.insert(command, quoted(word))
  end
  return command
end
