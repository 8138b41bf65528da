-- Handlers: each call that arrives becomes a task. Methods whose names begin with "coord." are
-- coord's own, and run as system tasks.
local errors = require "coord.runtime.errors"
local future = require "coord.runtime.future"
local ops = require "coord.runtime.ops"
local tasks = require "coord.runtime.tasks"

local rpc = {}

---@type table<boolean, integer> true for coord's own methods, false for the user's
local INBOX = { [false] = 0, [true] = 1 }

---@type table<string, function | false> false: registered with the engine, and forgotten here
local handlers = {}
---@type table<boolean, coord.Future>
local acceptors = {}

---@param ticket integer
---@param handler function
local function reply(ticket, handler, ...)
  ops.rpc.reply(ticket, (handler(...)))
end

---@param ticket integer
---@param method string
local function answer(ticket, method, ...)
  local handler = handlers[method]
  if not handler then
    return pcall(ops.rpc.fail, ticket, ("no method '%s'"):format(method), nil, "not_found")
  end
  local answered, caught = xpcall(reply, errors.caught, ticket, handler, ...)
  if answered then
    return
  end
  local problem, traceback = errors.unpack(caught)
  local fault = errors.fault(problem, traceback)
  local task = tasks.current()
  task.cancelled = nil
  if task.system and errors.is(problem) then
    local names =
      { missing = problem.missing, worker = not problem.traceback and problem.worker or nil }
    local details = next(names) and names or problem.traceback
    pcall(ops.rpc.fail, ticket, problem.message, details, problem.code)
  else
    pcall(ops.rpc.fail, ticket, (fault.message:gsub("\0", "\\0")), fault.traceback or "")
  end
end

---coord's own methods are rarely called, so no idle coroutine is kept for them in every worker.
local function start_own(ticket, method, args, caller)
  tasks.start(function()
    answer(ticket, method, args, caller)
  end, true)
end

---@param system boolean
local function accept(system)
  while true do
    local ticket, method, args, caller = ops.rpc.accept(INBOX[system])
    if system then
      start_own(ticket, method, args, caller)
    else
      tasks.start_detached(answer, ticket, method, args, caller)
    end
  end
end

---@param system boolean
local function keep_accepting(system)
  if not acceptors[system] or future.settled(acceptors[system]) then
    acceptors[system] = future.spawn(system, accept, system)
  end
end

---@param method string
---@param handler function
---@param system boolean
local function register(method, handler, system)
  local known = handlers[method]
  if known ~= false then
    ops.rpc.handle(method, INBOX[system]) -- raises `exists` for a second one
  elseif not system then
    ops.hooks.check_running("coord.handle")
  end
  handlers[method] = handler
  keep_accepting(system)
end

---Registers `handler(args, caller)` to answer the calls to `method`.
---@param method string
---@param handler fun(args: any, caller: string): any
function rpc.handle(method, handler)
  errors.expect(method, "string", "a method's name")
  errors.expect(handler, "function", "a handler")
  if method:find("^coord%.") then
    errors.raise("invalid", "names that begin with 'coord.' are for coord's own methods")
  end
  local load = tasks.current().load
  if load then
    return load:handle(method, handler)
  end
  register(method, handler, false)
end

---@param method string
---@return boolean
function rpc.is_handled(method)
  return handlers[method] and true or false
end

---Replaces the handler of a method that has one, or removes it.
---@param method string
---@param handler function | false
function rpc.replace(method, handler)
  handlers[method] = handler
end

---Registers coord's own methods. If one raises a coord.Error, the caller gets the same code.
---@param methods table<string, function> by name, without "coord."
function rpc.provide(methods)
  for _, name in ipairs(errors.names(methods)) do
    register("coord." .. name, methods[name], true)
  end
end

---Forgets the user's handlers, so that they can be registered again.
function rpc.forget()
  for method in pairs(handlers) do
    handlers[method] = method:find("^coord%.") and handlers[method] or false
  end
end

return rpc
