local board = require "coord.ui.web.board"
local directory = require "coord.rundir.directory"
local errors = require "coord.runtime.errors"
local files = require "coord.runtime.files"
local guest = require "coord.ui.guest"
local http = require "coord.http"
local json = require "coord.json"
local output = require "coord.runtime.output"
local server = require "coord.ui.web.server"
local sys = require "coord.sys"

local web = { summary = "Watch a run, live or ended, in a browser." }

local STOP_SIGNALS = { SIGINT = true, SIGTERM = true, SIGHUP = true }

---@param text string
---@return integer? port
---@return string? problem
local function port_of(text)
  local port = text:find("^%d+$") and math.tointeger(tonumber(text))
  if port and port <= 65535 then
    return port
  end
  return nil, ("--port takes a number from 0 to 65535, not '%s'"):format(text)
end

---@param command table
function web.define(command)
  command
    :option("--port", "The port on 127.0.0.1; by default a free one.")
    :argname("N")
    :convert(port_of)
  guest.define(command)
end

---@param signals integer a descriptor
---@return integer? number
local function stop_signal(signals)
  for byte in (sys.read(signals) or ""):gmatch(".") do
    if STOP_SIGNALS[sys.signal_name(byte:byte())] then
      return byte:byte()
    end
  end
end

---@param options table
---@return integer
function web.run(options)
  local listener <close>, port = http.listen(options.port or 0)
  if not listener then
    local problem = "port %d cannot be used: %s; choose another, or leave --port out"
    error(errors.new("invalid", problem:format(options.port or 0, port)), 0)
  end
  local run <close> = board.open(options)
  local name, token = run:state(0).name, files.random_hex(24)
  local url, answer = ("http://127.0.0.1:%d/?token=%s"):format(port, token), server.new(run, token)
  local signals = assert(sys.catch_signals())
  sys.survive_writes()
  sys.raise_file_limit()
  local about = { format = directory.FORMAT, url = url, port = port, token = token }
  output.line("%s", options.json and json.encode(about) or url)
  output.say("showing %s at that link, until Ctrl-C", name)
  local reading = true
  local stop
  repeat
    local request = listener:take(signals, not reading)
    if request then
      listener:reply(answer(request))
    elseif reading then -- read ahead while idle; a later request reports any error
      local read, share = pcall(run.read_ahead, run)
      reading = read and share < 1
    end
    stop = stop_signal(signals)
  until stop
  return 128 + stop
end

return web
