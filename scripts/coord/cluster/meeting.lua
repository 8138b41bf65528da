-- The abstract Unix socket by which the commands of one machine that name the same port elect their
-- coordinator. With a loopback endpoint it also hands the run's token to the same user's agents,
-- which check the coordinator's user in turn (engine/os/token.c).
local files = require "coord.runtime.files"
local ops = require "coord.runtime.ops"
local sys = require "coord.sys"

local meeting = {}

local NAME = "coord-meeting:%d"
-- The pause after a caller who was refused, or could not be accepted.
local PAUSE = 0.01

---@param port integer
---@return integer? socket nil if another process has it
function meeting.claim(port)
  return (sys.claim(NAME:format(port)))
end

---@param port integer
---@return string token_file what an agent gives the engine in place of a file
function meeting.token_file(port)
  return "@" .. NAME:format(port)
end

---Runs for as long as the run does.
---@param socket integer
---@param token_file string the engine's own
function meeting.serve(socket, token_file)
  local token = assert(files.read(token_file))
  assert(sys.listen(socket))
  while true do
    ops.worker.poll(socket)
    local caller = sys.accept(socket)
    if caller then
      sys.write(caller, token) -- it fits in an empty socket
      sys.close(caller)
    else
      ops.worker.sleep(PAUSE)
    end
  end
end

return meeting
