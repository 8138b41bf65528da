-- Policies that change while queries flow. The one in force is a key of the store, holding a
-- built-in's name or a file's source, which the nodes and the balancer follow. A user's policy runs
-- within a budget, and one that fails gives way to the one before it.
local coord = require "coord"
local files = require "serving.files"
local problem = require "serving.problem"

local rules = {}

local INSTRUCTIONS, REMEMBERED = 50000000, 16

---@alias serving.RuleKind "policy" | "routing"

local BUILT_IN = { policy = require "serving.policies", routing = require "serving.routing" }
local LAST_RESORT = { policy = "fcfs", routing = "least_loaded" }
local TITLES = { policy = "scheduling policy", routing = "routing policy" }

---@class serving.Rule
---@field name string
---@field source? string unless it is built in
---@field decide? function

---Raises, and again at every instruction from then on, so that no pcall can carry on.
local function overrun()
  debug.sethook(overrun, "", 1)
  local place = debug.getinfo(2, "Sl")
  local text = "%s:%d: it was stopped after %d million instructions"
  error(text:format(place.short_src, place.currentline, INSTRUCTIONS // 1000000), 0)
end

---As pcall, within the budget.
---@param code function
local function budgeted(code, ...)
  local thread = coroutine.create(code)
  debug.sethook(thread, overrun, "", INSTRUCTIONS)
  return coroutine.resume(thread, ...)
end

---@param kind serving.RuleKind
---@param rule serving.Rule
---@return serving.Rule
local function compile(kind, rule)
  if not rule.source then
    local decide = BUILT_IN[kind][rule.name]
    problem.check(
      decide,
      "there is no %s '%s'; give a .lua file, or one of: %s",
      TITLES[kind],
      rule.name,
      problem.choices(BUILT_IN[kind])
    )
    return { name = rule.name, decide = decide }
  end
  local globals = setmetatable({}, { __index = _G })
  local chunk, why = load(rule.source, "@" .. rule.name, "t", globals)
  problem.check(chunk, "%s", why)
  local ran, decide = budgeted(chunk --[[@as function]])
  problem.check(ran, "%s", decide)
  problem.check(type(decide) == "function", "%s must return a function", rule.name)
  return { name = rule.name, source = rule.source, decide = decide }
end

---@param kind serving.RuleKind
---@param choice any
---@return serving.Rule
local function rule_of(kind, choice)
  if type(choice) == "table" and type(choice.source) == "string" then
    return { name = tostring(choice.name or "custom"), source = choice.source }
  end
  problem.check(
    type(choice) == "string",
    "a %s runs in other processes, so give a name, a .lua file or { source = text }, not a %s",
    TITLES[kind],
    type(choice)
  )
  if not choice:find("%.lua$") then
    return { name = choice }
  end
  local source = files.read(choice)
  return { name = choice:match("[^/]*$"), source = source:gsub("^\xef\xbb\xbf", "") }
end

---Checks a policy, and has all who follow its kind take it.
---@param kind serving.RuleKind
---@param choice string | { source: string, name: string? }
function rules.publish(kind, choice)
  local rule = compile(kind, rule_of(kind, choice))
  coord.store:put("serving/" .. kind, { name = rule.name, source = rule.source })
end

---What `publish` was last given, in a form that it takes.
---@param kind serving.RuleKind
---@return string | serving.Rule | nil
function rules.published(kind)
  local rule = coord.store:get("serving/" .. kind)
  return rule and (rule.source and rule or rule.name)
end

---@class serving.Follower
---@field kind serving.RuleKind
---@field rule serving.Rule the one in force
---@field earlier serving.Rule[]
local Follower = {}
Follower.__index = Follower

---@param format string
local function warn(format, ...)
  io.stderr:write(format:format(...), "\n")
end

---@param published? serving.Rule
function Follower:take(published)
  if not published then
    return
  end
  local compiled, rule = pcall(compile, self.kind, published)
  if not compiled then
    return warn("the new %s is not taken: %s", TITLES[self.kind], rule)
  end
  table.insert(self.earlier, self.rule)
  if #self.earlier > REMEMBERED then
    table.remove(self.earlier, 2) -- the first is the last resort
  end
  self.rule = rule
end

---Asks the policy in force.
---@param copy fun(...): ... makes the arguments safe for a user's policy to change
---@param check fun(a: any, b: any): string? says what is wrong with a user's policy's answer
---@return any, any
function Follower:ask(copy, check, ...)
  while self.rule.source do
    local rule = self.rule
    local ran, answer, more = budgeted(rule.decide, copy(...))
    local fault = not ran and tostring(answer) or check(answer, more)
    if not fault then
      return answer, more
    elseif rule == self.rule then
      self.rule = table.remove(self.earlier)
      local text = "the %s %s failed: %s; going back to %s"
      warn(text, TITLES[self.kind], rule.name, fault, self.rule.name)
    end
  end
  return self.rule.decide(...)
end

---@param kind serving.RuleKind
---@param changed fun()
---@return serving.Follower
function rules.follow(kind, changed)
  local rule, key = compile(kind, { name = LAST_RESORT[kind] }), "serving/" .. kind
  local self, heard = setmetatable({ kind = kind, rule = rule, earlier = {} }, Follower), false
  coord.store:watch(key, function(_, published)
    heard = true
    self:take(published)
    changed()
  end)
  local published = coord.store:get(key)
  self:take(not heard and published or nil)
  return self
end

return rules
