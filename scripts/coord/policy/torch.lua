-- Worlds of `torch.distributed`, and the environment that torchrun would give their workers.
-- docs/moving.md lists the variables.
local errors = require "coord.runtime.errors"
local queries = require "coord.supervisor.model"
local restart = require "coord.restart"

local torch = {}

-- The name, among the ports of the world's first rank, of the one where PyTorch's store listens.
torch.PORT = "MASTER_PORT"

local MOST_RESTARTS = (1 << 31) - 1

---Raises if a new group's world has begun, since PyTorch fixes a world's size at its start.
---@param run coord.Run
---@param group { spec: { torch: boolean | string }, name: string }
function torch.check_open(run, group)
  for _, each in ipairs(group.spec.torch and queries.world(run.model, group) or {}) do
    for _, member in ipairs(each.members or {}) do
      if member.launch or each.launch then
        errors.raise(
          "invalid",
          "'%s' cannot join while %s is running: a torch world keeps the size that it began "
            .. "with, so start it with a count of 0, and have run:scale restart the world larger",
          group.name,
          member.name
        )
      end
    end
  end
end

---The part of a world that is on one host.
---@class coord.Node
---@field rank integer
---@field members coord.Member[] by local rank + 1
---@field gpus string[]

---Those with GPUs come first, and so does each one's first GPU: `cuda:LOCAL_RANK` is then its own.
---@param node coord.Node
local function arrange(node)
  local holders, others, most = {}, {}, 0
  for _, member in ipairs(node.members) do
    table.insert(member.gpus[1] and holders or others, member)
    most = math.max(most, #member.gpus)
  end
  for i = 1, most do
    for _, member in ipairs(holders) do
      node.gpus[#node.gpus + 1] = member.gpus[i]
    end
  end
  node.members = table.move(others, 1, #others, #holders + 1, holders)
end

---@param members coord.Member[]
---@return coord.Node[]
local function nodes_of(members)
  local nodes, on = {}, {}
  for _, member in ipairs(members) do
    if not on[member.host] then
      on[member.host] = { rank = #nodes, members = {}, gpus = {} }
      table.insert(nodes, on[member.host])
    end
    table.insert(on[member.host].members, member)
  end
  for _, node in ipairs(nodes) do
    arrange(node)
  end
  return nodes
end

---What torchrun sets only if the user has not.
---@param host coord.Host
---@param crowded boolean the host has more than one of the ranks
---@param alone boolean the world is on this host only
---@return table<string, string | integer>
local function defaults_on(host, crowded, alone)
  local defaults = {
    TORCH_NCCL_ASYNC_ERROR_HANDLING = "1",
    OMP_NUM_THREADS = crowded and "1" or nil,
    GLOO_SOCKET_IFNAME = alone and "lo" or host.interface,
  }
  for name in pairs(host.preset) do
    defaults[name] = nil
  end
  return defaults
end

---@param definition coord.Definition
---@return integer
local function restarts_allowed(definition)
  local policy = definition.policies.restart[#definition.policies.restart]
  if policy == restart.never or policy == restart.ignore then
    return 0
  end
  return math.floor(math.min(definition.spec.max_restarts.count, MOST_RESTARTS))
end

---@param run coord.Run
---@param member coord.Member
---@param env table<string, string | integer>
local function add_history(run, member, env)
  env.TORCHELASTIC_RUN_ID = run.directory.path:match("[^/]*$")
  env.TORCHELASTIC_RESTART_COUNT = member.attempt
  env.TORCHELASTIC_MAX_RESTARTS = restarts_allowed(run.definitions[member.group])
end

---The variables of a command in an elastic group, which builds its own process groups and so has no
---MASTER_ADDR. Only `coord exec` gives it ranks, since there `cuda:LOCAL_RANK` is its own GPU.
---@param run coord.Run
---@param member coord.Member that has been placed
---@return table<string, string | integer>
function torch.elastic_environment(run, member)
  local group, host = member.group, member.host ---@cast host -nil
  local spec = run.definitions[group].spec
  local env = defaults_on(host, group.count > #run.model.hosts, not run.cluster)
  if spec.sees_all_gpus and not member.spare then
    env.RANK, env.WORLD_SIZE, env.LOCAL_RANK = member.rank, group.count, member.local_rank
    add_history(run, member, env)
  end
  return env
end

---The variables of each worker of a world that has been placed and has its ports.
---@param run coord.Run
---@param members coord.Member[] in the order of their ranks
---@return table<coord.Member, table<string, string | integer>>
function torch.environments(run, members)
  local nodes, environments, in_role = nodes_of(members), {}, {}
  for _, node in ipairs(nodes) do
    local host, gpus = node.members[1].host, table.concat(node.gpus, ",") ---@cast host -nil
    for i, member in ipairs(node.members) do
      local env = defaults_on(host, #node.members > 1, #nodes == 1)
      env.LOCAL_RANK, env.LOCAL_WORLD_SIZE = i - 1, #node.members
      env.GROUP_RANK, env.GROUP_WORLD_SIZE = node.rank, #nodes
      env.CUDA_VISIBLE_DEVICES = gpus
      env.TORCHELASTIC_ERROR_FILE = ("%s/logs/%s.%d.error.json"):format(
        host.run_dir or run.directory.path,
        member.name:gsub("/", "."),
        member.attempt
      )
      environments[member] = env
    end
  end
  for i, member in ipairs(members) do
    local env, group = environments[member], member.group
    env.RANK, env.WORLD_SIZE = i - 1, #members
    env.ROLE_NAME, env.ROLE_RANK = group.name, in_role[group] or 0
    in_role[group] = env.ROLE_RANK + 1
    env.MASTER_ADDR = nodes[2] and members[1].host.address or "127.0.0.1"
    env.MASTER_PORT = members[1].ports[torch.PORT]
    env.TORCHELASTIC_USE_AGENT_STORE = "False"
    add_history(run, member, env)
  end
  for member, env in pairs(environments) do
    env.ROLE_WORLD_SIZE = in_role[member.group]
  end
  return environments
end

return torch
