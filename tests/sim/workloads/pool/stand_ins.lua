-- What `coord sim` lacks for a pool: it makes the run one, has each actor run the Lua function of
-- the group `stand_in` in place of Python, and starts guests. The rest is the real pool.
local coord = require "coord"
local coordinator = require "coord.coordinator"
local sys = require "coord.sys"
local world = require "coord.sim.world"

local stand_ins = {}

local run_plan, folder, contact = coordinator.run, nil, nil

local function replace_python(run)
  local add_group = run.add_group
  function run.add_group(_, name, spec, more)
    if more.actor then
      more.route = { "groups", "stand_in", "run" }
      function spec.cmd(w)
        return { "coord", "--as-worker", w.name }
      end
    end
    return add_group(run, name, spec, more)
  end
end

function coordinator.run(plan, description, options, hosts)
  local start = hosts.start
  function hosts.start(run, about, given)
    folder, contact = plan.folder, given
    replace_python(run)
    return start(run, about, given)
  end
  options.pool = {}
  return run_plan(plan, description, options, hosts)
end

-- Starts pool/guest.lua on a host, and returns its process id.
function stand_ins.guest(run, host, order)
  order.path, order.module, order.run_dir = folder .. "/?.lua", "pool.guest", run.dir
  order.address, order.transport = contact.address, contact.transport
  return world.start_program(host, order)
end

function stand_ins.kill(pid)
  sys.kill(pid, 9)
end

function stand_ins.await(pids)
  for _, pid in ipairs(pids) do
    while sys.kill(pid, 0) do
      coord.sleep(0.1)
    end
  end
end

return stand_ins
