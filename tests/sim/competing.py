"""A simulated run whose `main` starts groups that compete for hosts."""

from simulating import events, simulate

HEAD = """
    local function idle() while not coord.stopping() do coord.sleep(0.1) end coord.sleep(1) end
    local function job() coord.sleep(1) end
    local function field(run, selector, name)
      local values = {}
      for i, worker in ipairs(run:workers(selector)) do values[i] = worker[name] or false end
      return values
    end
    local function start(run, name, fields)
      fields.run, fields.cpus = fields.run or idle, fields.cpus or 1
      fields.daemon = fields.run == idle
      run:start(name, fields)
      coord.sleep(0.5)
    end
    local function why(name)
      for _, wait in ipairs(coord.call("main", "coord.why").waits) do
        if (" " .. table.concat(wait.workers, " ")):find(" " .. name) then return wait.what end
      end
    end
"""


def play(coord, main, hosts=1, cpus=4, fields="", top="", words=(), status=0):
    script = f"""{HEAD} {top}
    return coord.experiment {{ {fields}
      main = function(run) {main} end, groups = {{ _ = {{ count = 0, run = function()
        return idle, job, {"work" if "function work" in top else "nil"} end }} }} }}"""
    return simulate(coord, script, "--hosts", hosts, "--cpus", cpus, *words, status=status)


PREEMPTING = 'preempt = "priority",'


def evicted(run):
    return sorted(name for event in events(run, "eviction") for name in event["workers"])
