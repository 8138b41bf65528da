-- `require "serving"`: several models on one device, scheduled by a Lua policy. It uses only
-- coord's public interface. docs/serving.md is its reference.
local groups = require "serving.groups"
local rules = require "serving.rules"

local serving = {
  start = require("serving.service").start,
  show = require("serving.ledger").show,

  policies = require "serving.policies",
  routing = require "serving.routing",
  heads = groups.heads,
  prefix = groups.prefix,
}

---Replaces the scheduling policy of every node of the run.
---@param policy string | { source: string, name: string? } a built-in's name, or a .lua file
function serving.set_policy(policy)
  rules.publish("policy", policy)
end

---Replaces the routing policy of every balancer of the run.
---@param routing string | { source: string, name: string? } a built-in's name, or a .lua file
function serving.set_routing(routing)
  rules.publish("routing", routing)
end

return serving
