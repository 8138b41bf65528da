"""What a group costs the coordinator does not grow with the number of others.

The cost is counted in calls of what looks for room, or at what holds a group back.
"""

import pytest

COUNTING = """
    local args = coord.args { groups = 0 }
    local looks = 0
    local function count(owner, name)
      local plain = owner[name]
      owner[name] = function(...)
        looks = looks + 1
        return plain(...)
      end
    end
    local function begin_counting()
      local host = require("coord.supervisor.resources").new { cpus = 0, gpus = {} }
      count(getmetatable(host), "has_room")
      count(require "coord.supervisor.model", "gate")
    end
"""

SWEEP = """
    return coord.experiment { main = function(run)
      begin_counting()
      run:start("first", { cmd = { "sleep", "600" }, cpus = 2, ready = "call" })
      for i = 1, args.groups do
        run:start("trial" .. i, { cmd = { "true" }, cpus = 1, %s })
        run:workers("trial" .. i)
      end
      run:scale("first", 0)
      for _, worker in ipairs(run:wait("trial*")) do
        assert(worker.state == "completed")
      end
      return looks / args.groups
    end }
"""

ACTORS = """
    return coord.experiment { main = function(run)
      begin_counting()
      local queue = require "coord.pool.queue"
      local prospects = queue.prospects
      function queue.prospects(...)
        local made = { prospects(...) }
        count(made, 1)
        return made[1]
      end
      local order = { verb = "create", class = "A", needs = {}, python = {
        executable = "true", library = "/" } }
      run:start("first", { cmd = { "sleep", "600" }, cpus = 2 })
      for _ = 1, args.groups do
        coord.call("main", "coord.pool", order)
      end
      run:stop("first")
      coord.call("main", "coord.pool", { verb = "fate", actor = ("A-%d/0"):format(args.groups) })
      return looks / args.groups
    end }
"""


@pytest.mark.parametrize(
    "body",
    [
        SWEEP % "",
        SWEEP % 'after = { "first" }',
        SWEEP % "torch = true, count = 2",
        SWEEP % "placement = function(_, hosts) return hosts[1] end",
        ACTORS,
    ],
    ids=["room", "after", "torch", "policy", "actors"],
)
def test_ten_times_the_groups_cost_the_same_each(coord, body):
    few, many = (coord.run(COUNTING + body, f"groups={n}", "--cpus", "2").result for n in (15, 150))
    assert 1 <= many <= 2 * few


def test_groups_get_room_in_the_order_in_which_they_came(coord):
    script = """
        return coord.experiment { main = function(run)
          local started = {}
          run:start("first", { cmd = { "sleep", "600" }, cpus = 2 })
          run:wait("first", { ready = true })
          run:on("worker", function(w)
            started[#started + 1] = w.state == "starting" and w.name or nil
          end)
          for i, cpus in ipairs { 2, 2, 1.5, 2, 1.5 } do
            run:start("g" .. i, { cmd = { "true" }, cpus = cpus, count = i == 1 and 2 or 1 })
            run:workers("g" .. i)
          end
          run:stop("g2")
          run:stop("first")
          run:wait()
          return started
        end }
    """
    assert coord.run(script, "--cpus", "2").result == ["g1/0", "g1/1", "g3/0", "g4/0", "g5/0"]


def test_a_policy_that_waits_holds_up_no_group_behind_it(coord):
    script = """
        return coord.experiment { main = function(run)
          run:start("first", { cmd = { "sleep", "600" }, cpus = 2 })
          run:wait("first", { ready = true })
          run:start("slow", { cmd = { "true" }, cpus = 1, placement = function(_, hosts)
            coord.store:wait("go")
            return hosts[1]
          end })
          run:workers("slow")
          run:start("quick", { cmd = { "true" }, cpus = 1, count = 5 })
          run:workers("quick")
          run:stop("first")
          run:wait("quick")
          coord.store:put("go", true)
          return run:wait("slow")[1].state
        end }
    """
    assert coord.run(script, "--cpus", "2").result == "completed"


def test_the_queue_of_actors_rests_while_the_run_restarts(coord):
    run = coord.run(
        """
        local asked = 0
        local function crash(w)
          if w.attempt == 0 then coord.store:wait("queued") error("once") end
        end
        local linger = "trap '' TERM; touch trapped; [ $COORD_ATTEMPT != 0 ] || exec sleep 600"
        return coord.experiment { grace = 0.3, groups = {
          full = { cmd = { "sh", "-c", "[ $COORD_ATTEMPT != 0 ] || exec sleep 600" }, cpus = 2 },
          slow = { cmd = { "sh", "-c", linger } },
          crash = { run = crash, restart = "run" },
        }, main = function(run)
          if coord.self().attempt > 0 then return asked end
          run:policy("pool", { queue = function(requests)
            asked = asked + 1
            return requests[1]
          end })
          run:wait("full", { ready = true })
          while not io.open("trapped") do coord.sleep(0.01) end
          coord.call("main", "coord.pool", { verb = "create", class = "A", needs = {}, python = {
            executable = "true", library = "/" } })
          coord.store:put("queued", true)
          run:wait()
        end }
        """,
        "--cpus",
        "2",
    )
    assert run.result < 20
