local columns = require "coord.runtime.columns"
local engine = require "coord.engine"
local guest = require "coord.ui.guest"
local json = require "coord.json"
local names = require "coord.runtime.names"
local output = require "coord.runtime.output"
local tables = require "coord.runtime.tables"

local ctl = { summary = "Send a command to managed workers." }

local COMMANDS = { "configure", "reconfigure", "start", "pause", "exit", "interrupt", "ping" }

---@param command table
function ctl.define(command)
  command
    :argument("order", table.concat(COMMANDS, ", ") .. ", or a handler's name.")
    :argname("COMMAND")
  command:argument("selector", "A group, a worker or a glob."):argname("SELECTOR")
  command:argument("args", "The command's arguments."):args("?"):argname("JSON")
  command
    :option("--timeout", "Seconds to wait for all the replies.")
    :argname("S")
    :convert(guest.seconds)
  guest.define(command)
end

---What a worker replied, without its name.
---@param reply table
---@param command string
---@return string
local function reply_text(reply, command)
  if reply.ok then
    return reply.value == nil and "ok" or output.escape_json(json.encode(reply.value))
  end
  local own_name = reply.worker:gsub("%p", "%%%0")
  local message = reply.error.message:gsub("^" .. own_name .. ": ", "")
  local nearest = reply.error.code == "not_found" and engine.nearest(command, COMMANDS)
  return ("%s: %s%s"):format(
    reply.error.code,
    message:gsub("^" .. own_name .. " ", "it "),
    nearest and ("; did you mean '%s'?"):format(nearest) or ""
  )
end

---Prints a line for each different reply.
---@param replies table[]
---@param command string
local function print_replies(replies, command)
  local function text_of(reply)
    return reply_text(reply, command)
  end
  for _, alike in ipairs(tables.group(replies, text_of)) do
    local workers = names.brief(tables.pluck(alike, "worker"))
    output.write(columns.clean_message(("%s: %s"):format(workers, text_of(alike[1]))) .. "\n")
  end
  if not replies[1] then
    output.say("the selector chooses no worker")
  end
end

---@param options table
---@return integer status 1 if any worker refused
function ctl.run(options)
  local order = {
    command = options.order,
    selector = options.selector,
    args = guest.parse_json(options.args),
    timeout = options.timeout,
  }
  return guest.attach(options, guest.directory(options), function()
    local replies, status = guest.call("main", "coord.control", order), 0
    for _, reply in ipairs(replies) do
      status = reply.ok and status or 1
    end
    if options.json then
      output.json(replies)
    else
      print_replies(replies, options.order)
    end
    return status
  end)
end

return ctl
