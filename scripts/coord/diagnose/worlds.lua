-- Which processes are the ranks of which world of `torch.distributed`.
local host_facts = require "coord.agent.host"
local looks = require "coord.diagnose.looks"
local queries = require "coord.supervisor.model"

local worlds = {}

---What a rank's probe says of it; see scripts/probe/pytorch.py.
---@class coord.RankState
---@field address string where its world meets
---@field rank integer
---@field size integer
---@field progressed? number when it last completed a collective
---@field left? number when it destroyed its world, or began to exit
---@field raised? coord.Exception
---@field call? { name: string, at: number, ranks: integer[]?, peer: integer?, count: integer? }
---@field groups? coord.ProcessGroup[]
---@field arrivals? coord.ProcessGroup[]

---@class coord.Collective
---@field number integer
---@field name string such as "gloo:all_reduce"
---@field sizes integer[][] of its first tensor
---@field dtypes string[] likewise
---@field tensors integer
---@field at number

---@class coord.ProcessGroup
---@field key string
---@field title? string nil for the default group
---@field ranks? integer[] nil for all of the world's, in order
---@field last integer the number of the last collective that this rank has called
---@field pending? coord.Collective
---@field transfer? coord.Collective a send or a receive of NCCL's that has not completed
---@field numbers integer[] of collectives, among `arrivals`
---@field times integer[] of each, in microseconds after `at`
---@field at number

---@class coord.Rank
---@field member coord.Member
---@field process? coord.ProcessLook nil if no process has said that it is this rank

---@class coord.World
---@field size integer
---@field ranks table<integer, coord.Rank> those that are known
---@field all integer[]

---The workers that are launched, stopped and blamed together with this one, in the order of ranks.
---@param model coord.Model
---@param member coord.Member
---@return coord.Member[]
function worlds.members(model, member)
  local members = {}
  for _, group in ipairs(queries.world(model, member.group)) do
    table.move(group.members, 1, group.count, #members + 1, members)
  end
  return members
end

---@param size integer
---@param members coord.Member[] if coord has given them their ranks
---@return coord.World
local function new_world(size, members)
  local world = { size = size, ranks = {}, all = {} }
  for i = 1, size do
    world.all[i], world.ranks[i - 1] = i - 1, members[i] and { member = members[i] }
  end
  return world
end

---A world that a script has made for itself is known by its address.
---@param member coord.Member
---@param state coord.RankState
---@return string
local function address_key(member, state)
  local name = state.address:match("([^/]*):%w+$") or ""
  local is_local = name == "localhost" or name == "None" or host_facts.is_loopback(name)
  return ("%s %d %s"):format(state.address, state.size, is_local and member.host.name or "")
end

---@param model coord.Model
---@param seen table<coord.Member, coord.Look>
---@return coord.World[]
function worlds.of(model, seen)
  local found, by_key, members_of = {}, {}, {}
  for _, member in ipairs(next(seen) and queries.everyone(model) or {}) do
    for _, process in ipairs(seen[member] or {}) do
      local state, group = process.torch, member.group
      if state then
        members_of[group] = members_of[group] or group.spec.torch and worlds.members(model, member)
        local members = members_of[group] or {}
        local is_launched = #members == state.size and process == looks.principal(seen[member])
        local key = is_launched and members[1] or address_key(member, state)
        if not by_key[key] then
          by_key[key] = new_world(state.size, is_launched and members or {})
          table.insert(found, by_key[key])
        end
        local known = (by_key[key].ranks[state.rank] or {}).process
        if not (known and known.threads[1]) then
          by_key[key].ranks[state.rank] = { member = member, process = process }
        end
      end
    end
  end
  return found
end

return worlds
