-- `require "serving"`: several models on one device, scheduled by a Lua policy. Its reference is
-- docs/serving.md.
local groups = require "serving.groups"
local live_policy = require "serving.live_policy"

local serving = {
  start = require("serving.service").start,
  show = require("serving.query_log").show,

  policies = require "serving.policies",
  routing = require "serving.routing",
  heads = groups.heads,
  prefix = groups.prefix,
}

---Replaces the scheduling policy of every node of the run.
---@param policy string | { source: string, name: string? } a built-in's name, or a .lua file
function serving.set_policy(policy)
  live_policy.publish("policy", policy)
end

---Replaces the routing policy of every balancer of the run.
---@param routing string | { source: string, name: string? } a built-in's name, or a .lua file
function serving.set_routing(routing)
  live_policy.publish("routing", routing)
end

return serving
