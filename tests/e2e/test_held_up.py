"""One process that is held up holds up no other: neither a `main` that blocks, nor a hung peer."""

import signal

import pytest

BLOCKERS = {
    "main": "main = function() coord.store:wait('up') block() end",
    "callback": "main = function(run) run:on('metric', block) end",
}


@pytest.mark.parametrize("blocker", BLOCKERS)
def test_workers_are_served_while_the_coordinators_script_blocks(coord, transport, blocker):
    """It goes on only once they have used the hub after it began to block."""
    script = f"""
        local function await(name) os.execute("until [ -e " .. name .. " ]; do sleep .01; done") end
        local function block()
          io.open("blocking", "w"):close()
          await("served")
        end
        return coord.experiment {{
          groups = {{ w = {{ count = 2, run = function(w)
            coord.barrier("up"):wait()
            coord.store:put("up", true)
            coord.metric("up", 1)
            await("blocking")
            local queue = coord.queue("q", {{ capacity = 1 }})
            for _ = 1, 100 do
              if w.rank == 0 then queue:put(coord.tensor("u8", {{ 1 << 16 }})) else queue:get() end
              coord.store:add("count")
            end
            coord.barrier("done"):wait()
            io.open("served", "w"):close()
            return coord.store:get("count")
          end }} }},
          {BLOCKERS[blocker]},
        }}"""
    run = coord.run(script, "--transport", transport)
    assert [worker["result"] for worker in run.workers.values()] == [200, 200]


def test_ctrl_c_while_main_runs_a_command_stops_the_run_once_it_is_back(coord):
    run = coord.start("""
        return coord.experiment {
          groups = { w = { run = function() coord.serve() end } },
          main = function()
            print(os.execute(), os.execute("exit 3"))
            os.execute("echo blocking; until [ -e go ]; do sleep .01; done")
          end,
        }""")
    run.expect("blocking")
    run.send(signal.SIGINT)
    coord.write("", "go")
    assert "true\tnil\texit\t3" in run.wait(130).stdout


HUNG = """
    local args = coord.args { count = 1, bytes = 1, fails = false }
    local function await(name) os.execute("until [ -e " .. name .. " ]; do sleep .01; done") end
    local function call()
      local answers = {}
      for i = 1, args.count do answers[i] = coord.call("server", "give", i, { async = true }) end
      coord.store:wait("asked")
      io.open("hung", "w"):close()
      await("reported")
      for i, answer in ipairs(answers) do
        assert(answer:wait()[1] == i and #answer:wait()[2] == args.bytes)
      end
      return #answers
    end
    local function serve()
      local asked, go, answered = 0, coord.future(), coord.future()
      coord.handle("give", function(number)
        asked = asked + 1
        if asked == args.count then
          coord.store:put("asked", true)
          await("hung")
          go:resolve()
          coord.spawn(function() coord.sleep(0.05) answered:resolve() end)
        end
        go:wait()
        return { number, ("x"):rep(args.bytes) }
      end)
      answered:wait()
      assert(not args.fails, "giving up")
    end
    return coord.experiment {
      groups = { server = { run = serve, restart = "ignore" }, client = { run = call } },
      main = function(run)
        local state = run:wait("server")[1].state
        io.open("reported", "w"):close()
        return state
      end,
    }
"""


@pytest.mark.parametrize("fails", ["false", "true"])
@pytest.mark.parametrize(("count", "size"), [(1, 1), (40, 8000), (1, 40_000_000)])
def test_a_worker_ends_while_a_hung_peer_has_yet_to_take_its_answers(
    coord, transport, count, size, fails
):
    """The peer goes on only once that end has been reported, and then has them all."""
    words = f"count={count}", f"bytes={size}", f"fails={fails}", "--transport", transport
    run = coord.run(HUNG, *words)
    assert run.result == ("error" if fails == "true" else "completed")
    assert run.workers["client/0"]["result"] == count


def test_a_worker_ends_whose_link_a_hung_peer_has_never_taken(coord, transport):
    script = """
        local function await(name) os.execute("until [ -e " .. name .. " ]; do sleep .01; done") end
        return coord.experiment {
          groups = { w = { count = 2, run = function(w)
            local gossip = coord.gossip("g", { mode = "push_sum", staleness = 1 })
            local x = coord.tensor("f64", { 1 }):fill(w.rank * 10)
            coord.barrier("opened"):wait()
            if w.rank == 1 then
              io.open("hung", "w"):close()
              await("reported")
              coord.store:get("the news")
            end
            await("hung")
            gossip:mix(x)
            return x[1]
          end } },
          main = function(run)
            run:wait("w/0")
            io.open("reported", "w"):close()
          end,
        }"""
    run = coord.run(script, "--transport", transport)
    assert run.workers["w/1"]["result"] == pytest.approx(10 / 1.5)


@pytest.mark.parametrize("count", [1, 200])
def test_all_arrives_from_an_ended_worker_that_its_receiver_dials(coord, transport, count):
    """The new link fails, while the one that was sent on has yet to be taken."""
    script = """
        local args = coord.args { count = 0 }
        local function await(name) os.execute("until [ -e " .. name .. " ]; do sleep .01; done") end
        return coord.experiment {
          groups = { w = { count = 2, run = function(w)
            local gossips, mixed = {}, 0
            for i = 1, args.count do
              gossips[i] = coord.gossip("g" .. i, { mode = "push_sum", staleness = 1 })
            end
            coord.barrier("opened"):wait()
            coord.store:get("the members")
            if w.rank == 1 then
              io.open("hung", "w"):close()
              await("reported")
            end
            await("hung")
            for _, gossip in ipairs(gossips) do
              local x = coord.tensor("f64", { 1000 }):fill(1 - w.rank)
              for _ = 0, w.rank do gossip:mix(x) end
              mixed = mixed + (x[1] > 0 and 1 or 0)
            end
            return mixed
          end } },
          main = function(run)
            run:wait("w/0")
            io.open("reported", "w"):close()
          end,
        }"""
    run = coord.run(script, f"count={count}", "--transport", transport)
    assert run.workers["w/1"]["result"] == count
