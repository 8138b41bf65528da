-- Replacing a policy under load. The policy in force is a key of the store, which the nodes and the
-- balancer watch. It holds a built-in policy's name or a file's source. A user's policy runs within
-- coord's budgets, and if it fails the previous one takes over.
local arguments = require "serving.arguments"
local budgets = require "coord.runtime.budget"
local coord = require "coord"
local errors = require "coord.runtime.errors"
local files = require "coord.runtime.files"

local live_policy = {}

local MAX_EARLIER = 16

---@alias serving.PolicyKind "policy" | "routing"

local BUILT_IN = { policy = require "serving.policies", routing = require "serving.routing" }
local FALLBACK = { policy = "fcfs", routing = "least_loaded" }
local TITLES = { policy = "scheduling policy", routing = "routing policy" }

---@class serving.NamedPolicy
---@field name string
---@field source? string unless it is built in
---@field decide? function

---@param kind serving.PolicyKind
---@param policy serving.NamedPolicy
---@return serving.NamedPolicy
local function compile(kind, policy)
  if not policy.source then
    local decide = BUILT_IN[kind][policy.name]
    arguments.check(
      decide,
      "there is no %s '%s'; give a .lua file, or one of: %s",
      TITLES[kind],
      policy.name,
      arguments.choices(BUILT_IN[kind])
    )
    return { name = policy.name, decide = decide }
  end
  local globals = setmetatable({}, { __index = _G })
  local chunk, why = load(policy.source, "@" .. policy.name, "t", globals)
  arguments.check(chunk, "%s", why)
  local ran, decide = budgets.run(chunk --[[@as function]])
  if not ran then
    errors.raise("invalid", "%s", decide.message)
  end
  arguments.check(type(decide) == "function", "%s must return a function", policy.name)
  return { name = policy.name, source = policy.source, decide = decide }
end

---@param kind serving.PolicyKind
---@param choice any
---@return serving.NamedPolicy
local function resolve(kind, choice)
  if type(choice) == "table" and type(choice.source) == "string" then
    return { name = tostring(choice.name or "custom"), source = choice.source }
  end
  arguments.check(
    type(choice) == "string",
    "a %s runs in other processes, so give a name, a .lua file or { source = text }, not a %s",
    TITLES[kind],
    type(choice)
  )
  if not choice:find("%.lua$") then
    return { name = choice }
  end
  return { name = choice:match("[^/]*$"), source = files.read_text(choice) }
end

---Checks a policy, and puts it in force in every process that watches its kind.
---@param kind serving.PolicyKind
---@param choice string | { source: string, name: string? }
function live_policy.publish(kind, choice)
  local policy = compile(kind, resolve(kind, choice))
  coord.store:put("serving/" .. kind, { name = policy.name, source = policy.source })
end

---Returns the policy that was published last, in a form that `publish` takes.
---@param kind serving.PolicyKind
---@return string | serving.NamedPolicy | nil
function live_policy.published(kind)
  local policy = coord.store:get("serving/" .. kind)
  return policy and (policy.source and policy or policy.name)
end

---@class serving.LivePolicy
---@field kind serving.PolicyKind
---@field current serving.NamedPolicy
---@field earlier serving.NamedPolicy[]
local LivePolicy = {}
LivePolicy.__index = LivePolicy

---@param format string
local function warn(format, ...)
  io.stderr:write(format:format(...), "\n")
end

---@param published? serving.NamedPolicy
function LivePolicy:adopt(published)
  if not published then
    return
  end
  local compiled, policy = pcall(compile, self.kind, published)
  if not compiled then
    return warn("the new %s is not taken: %s", TITLES[self.kind], policy)
  end
  table.insert(self.earlier, self.current)
  if #self.earlier > MAX_EARLIER then
    table.remove(self.earlier, 2) -- the first is the last resort
  end
  self.current = policy
end

---Asks the policy in force, and falls back to earlier ones while they fail.
---@param copy fun(...): ... makes the arguments safe for a user's policy to change
---@param check fun(a: any, b: any): string? says what is wrong with a user's policy's answer
---@return any, any
function LivePolicy:ask(copy, check, ...)
  while self.current.source do
    local policy = self.current
    local ran, answer, more = budgets.run(policy.decide, copy(...))
    local fault = not ran and answer.message or check(answer, more)
    if not fault then
      return answer, more
    elseif policy == self.current then
      self.current = table.remove(self.earlier)
      local text = "the %s %s failed: %s; going back to %s"
      warn(text, TITLES[self.kind], policy.name, fault, self.current.name)
    end
  end
  return self.current.decide(...)
end

---@param kind serving.PolicyKind
---@param changed fun()
---@return serving.LivePolicy
function live_policy.watch(kind, changed)
  local policy, key = compile(kind, { name = FALLBACK[kind] }), "serving/" .. kind
  local self, notified =
    setmetatable({ kind = kind, current = policy, earlier = {} }, LivePolicy), false
  coord.store:watch(key, function(_, published)
    notified = true
    self:adopt(published)
    changed()
  end)
  local published = coord.store:get(key)
  self:adopt(not notified and published or nil)
  return self
end

return live_policy
