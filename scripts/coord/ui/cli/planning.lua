-- The options that several commands share: a script with its arguments, and the host it is to fit.
local errors = require "coord.runtime.errors"

local planning = {}

---@param command table
function planning.define_host(command)
  command:option("--name", "This host's name in the run; by default its own."):argname("N")
  command
    :option("--cpus", "The CPUs that this host offers; by default those it may use.")
    :argname("N")
  command
    :option(
      "--gpus",
      "The GPUs that this host offers, such as 0,1 or 0-3; by default CUDA_VISIBLE_DEVICES, or all."
    )
    :argname("LIST")
  command
    :option("--label", "A label of this host, for placement policies.")
    :argname("K=V")
    :count("*")
end

---@param command table
function planning.define_script(command)
  command:argument("file", "The experiment's script.")
  command
    :argument("settings", "Arguments for the script's coord.args.")
    :args("*")
    :argname("key=value")
end

---@param command table
function planning.define_links(command)
  command
    :option("--advertise", "The name or address by which other hosts are to call this one.")
    :argname("HOST")
  command
    :option("--transport", "With tls, even one host's traffic goes through TLS.")
    :choices({ "auto", "tls" })
    :default("auto")
end

---For a command that has no script in which to set `lost_after`.
---@param command table
function planning.define_lost_after(command)
  command:option("--lost-after", "Seconds of silence before a host is lost.", "30"):argname("S")
end

---@param text string
---@param option string
---@param least integer
---@return integer
function planning.whole(text, option, least)
  local number = text:find("^%d+$") and math.tointeger(tonumber(text))
  if not number or number < least then
    errors.raise("invalid", "%s takes a whole number, %d or more, not '%s'", option, least, text)
  end
  return number --[[@as integer]]
end

---@param text string
---@param option string
---@return number
function planning.seconds(text, option)
  local number = text == "inf" and math.huge or tonumber(text)
  if not number or number <= 0 then
    errors.raise("invalid", "%s takes a number of seconds above 0, not '%s'", option, text)
  end
  return number --[[@as number]]
end

return planning
