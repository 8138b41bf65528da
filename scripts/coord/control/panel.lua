-- The control panel: one command to many workers, under one deadline, with a reply for each.
local engine = require "coord.engine"
local errors = require "coord.runtime.errors"
local ops = require "coord.runtime.ops"
local tables = require "coord.runtime.tables"

local panel = {}

---The method by which a managed worker takes each command.
local COMMANDS = { ping = "coord.managed_ping" }
for _, command in ipairs { "configure", "reconfigure", "start", "pause", "exit", "interrupt" } do
  COMMANDS[command] = "coord." .. command
end

---@param spec coord.GroupSpec
---@param command string
---@return string? method nil if the group's workers cannot take the command
local function method_for(spec, command)
  if spec.managed or not COMMANDS[command] then
    return COMMANDS[command] or command
  end
  return command == "ping" and spec.run and "coord.ping" or nil
end

---@param run coord.Run
---@param members coord.Member[]
---@param command string
---@param args any
---@param options table
---@return table<string, table> replies by worker
local function send(run, members, command, args, options)
  local calls, answers, each = {}, {}, options.each or {}
  for _, member in ipairs(members) do
    local method, name = method_for(run.definitions[member.group].spec, command), member.name
    if method then
      calls[method] = calls[method] or { targets = {}, each = {} }
      table.insert(calls[method].targets, name)
      calls[method].each[name] = engine.as_received(each, name, true)
    else
      local why = ("%s is not a managed worker, and takes no '%s'"):format(name, command)
      answers[name] = { worker = name, ok = false, error = errors.new("invalid", why) }
    end
  end
  local pending = {}
  for i, method in ipairs(errors.names(calls)) do
    local own = { timeout = options.timeout, each = calls[method].each, async = true }
    pending[i] = ops.rpc.call_all(calls[method].targets, method, args, own)
  end
  local _ <close> = errors.finally(function()
    for _, call in ipairs(pending) do
      call:cancel()
    end
  end)
  for _, call in ipairs(pending) do
    for _, reply in ipairs(call:wait()) do
      answers[reply.worker] = reply
    end
  end
  return answers
end

---Returns once the run's state shows what the workers have done.
---@param run coord.Run
---@param members coord.Member[]
---@param command string
---@param args any
---@param options table
---@return table[]
function panel.control(run, members, command, args, options)
  local deadline = engine.now() + (options.timeout or math.huge)
  local replies = tables.list()
  local answers = send(run, members, command, args, options)
  for i, member in ipairs(members) do
    replies[i] = answers[member.name]
    if replies[i].ok and (command == "exit" or command == "interrupt") then
      local attempt = member.attempt
      run:await("exit", function()
        return not member.launch or member.attempt ~= attempt
      end, math.max(deadline - engine.now(), 0))
    end
  end
  run:catch_up()
  return replies
end

return panel
