-- The ssh launcher. COORD_SSH replaces the word `ssh`, as in COORD_SSH="ssh -p 2222".
local tables = require "coord.runtime.tables"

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
  tables.append(command, { "-T", "-o", "BatchMode=yes", "-o", "ConnectTimeout=30", "--" })
  table.insert(command, host.user and host.user .. "@" .. host.name or host.name)
  return tables.append(command, tables.map(agent, quoted))
end
