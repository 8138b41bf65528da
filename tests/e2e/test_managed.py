"""Managed workers, and the control panel that drives them."""

import signal

import pytest

PANEL = """
    local function codes(replies)
      local list = {}
      for i, reply in ipairs(replies) do list[i] = reply.ok and "ok" or reply.error.code end
      return table.concat(list, " ")
    end
    local function states(run, selector)
      local list = {}
      for i, w in ipairs(run:workers(selector)) do list[i] = w.state end
      return table.concat(list, " ")
    end
"""


def test_commands_have_their_guards_and_the_new_state_shows_at_once(coord, transport):
    script = """
        return coord.experiment { groups = { g = { manual = true,
          worker = { poll = function() end } } },
          main = function(run)
            local seen = {}
            for command in ("ping start pause configure reconfigure start configure reconfigure "
              .. "bogus pause pause reconfigure configure start exit ping"):gmatch("%S+") do
              local code = codes(run:control("g", command))
              table.insert(seen, ("%s %s %s"):format(command, code, states(run, "g")))
            end
            return seen
          end }
    """
    assert coord.run(PANEL + script, "--transport", transport).result[1:] == [
        "start invalid ready",
        "pause invalid ready",
        "configure ok ready",
        "reconfigure ok ready",
        "start ok running",
        "configure invalid running",
        "reconfigure invalid running",
        "bogus not_found running",
        "pause ok paused",
        "pause invalid paused",
        "reconfigure ok paused",
        "configure ok paused",
        "start ok running",
        "exit ok completed",
        "ping peer_lost completed",
    ]


def test_a_worker_that_has_answered_a_ping_is_past_starting(coord, transport):
    script = """
        return coord.experiment { groups = {
          manual = { count = 4, daemon = true, manual = true, worker = {} },
          automatic = { count = 4, daemon = true, worker = {
            configure = function() coord.sleep(0.05) end } },
        }, main = function(run)
          local pong = run:control("*", "ping")[1].value
          return { pong, states(run, "manual"), states(run, "automatic") }
        end }
    """
    assert coord.run(PANEL + script, "--transport", transport).result == [
        "pong",
        "ready ready ready ready",
        "running running running running",
    ]


def test_the_same_processes_go_through_several_set_ups(coord):
    script = """
        local polled
        return coord.experiment { groups = { g = { count = 2, manual = true, worker = {
          configure = function(w, config) assert(config == w.config) return w.pid end,
          poll = function(w)
            if polled ~= w.config.name then coord.store:put(w.config.name, w.pid) end
            polled = w.config.name
          end } } },
          main = function(run)
            local pids = {}
            for round = 1, 3 do
              local each = { ["g/1"] = { name = "own" .. round } }
              run:control("g", "configure", { name = "shared" .. round }, { each = each })
              run:control("g/*", "start", nil, { async = true }):wait()
              pids[round] = { coord.store:wait("shared" .. round), coord.store:wait("own"
                .. round) }
              assert(codes(run:control({ "g/0", "g/1" }, "pause")) == "ok ok")
            end
            run:control("g", "exit")
            return pids
          end }
    """
    first, second, third = coord.run(PANEL + script).result
    assert first == second == third
    assert first[0] != first[1]


def test_the_exit_hook_runs_on_exit_interrupt_error_and_stop(coord, transport):
    script = """
        return coord.experiment { groups = { g = { count = 5, restart = "ignore", worker = {
          poll = function(w)
            coord.store:put(w.name, true)
            if w.rank == 2 then error("bad batch") end
            if w.rank == 4 then coord.sleep(math.huge) end
            return 1, 1
          end,
          exit = function(_, state) print("hook", state) end } } },
          main = function(run)
            for rank = 0, 4 do coord.store:wait("g/" .. rank) end
            local replies = codes(run:control("g/0", "exit")) .. " "
              .. codes(run:control({ "g/1", "g/4" }, "interrupt"))
            run:stop("g/3")
            run:wait("g")
            return { replies, states(run, "g") }
          end }
    """
    run = coord.run(PANEL + script, "--transport", transport)
    final = ["completed", "interrupted", "error", "interrupted", "interrupted"]
    assert run.result == ["ok ok ok", " ".join(final)]
    assert sorted(run.stdout.splitlines()) == [
        f"[g/{rank}] hook\t{state}" for rank, state in enumerate(final)
    ]
    assert "bad batch" in run.stderr


def test_the_exit_hook_can_still_save_when_the_run_is_stopped(coord):
    run = coord.start("""
        return coord.experiment { groups = { g = { worker = {
          configure = function() print("up") end,
          poll = function() return 1, 1 end,
          exit = function(_, state) return state end } } } }
    """)
    run.expect("up")
    run.send(signal.SIGTERM)
    assert run.wait(143).workers["g/0"]["result"] == "interrupted"


@pytest.mark.parametrize(
    ("hooks", "words"),
    [
        (
            'poll = function() error("in poll") end, exit = function() error("in exit") end',
            "in poll",
        ),
        ('poll = function(w) w:finish() end, exit = function() error("in exit") end', "in exit"),
        ('configure = function() error("in configure") end', "in configure"),
        ('poll = function() return "many" end', "numbers of samples and batches"),
        ("poll = function() return 0 / 0 end", "numbers of samples and batches"),
    ],
)
def test_a_raising_hook_fails_the_run(coord, hooks, words):
    run = coord.run(
        f" return coord.experiment {{ groups = {{ g = {{ worker = {{ {hooks} }} }} }} }}", status=1
    )
    assert words in run.report["cause"]["message"]


def test_each_reply_stands_alone_under_one_deadline(coord):
    script = """
        return coord.experiment { groups = {
          plain = { daemon = true, cmd = { "sleep", "600" } },
          g = { count = 4, daemon = true, restart = "ignore", worker = { handlers = {
            hello = function() end,
            try = function(args, caller)
              local rank = coord.self().rank
              if rank == 1 then error("not this one") end
              if rank == 2 then coord.sleep(math.huge) end
              if rank == 3 then os.exit(1) end
              return { args, caller, select(2, pcall(coord.handle, "try", print)).code }
            end } } } },
          main = function(run)
            run:control("g", "hello")
            local call = run:control("g", "try", 7, { async = true })
            run:wait("g/3")
            run:stop("g/2")
            local replies = call:wait()
            return { replies[1].value, codes(replies), replies[2].error.message,
              codes(run:control({ "g/0", "g/1", "plain" }, "pause")), states(run, "g") }
          end }
    """
    value, replies, message, pauses, final = coord.run(PANEL + script).result
    assert value == [7, "main", "exists"]
    assert replies.split()[:2] + replies.split()[3:] == ["ok", "remote", "peer_lost"]
    assert replies.split()[2] != "ok"
    assert "not this one" in message
    assert (pauses, final) == ("ok ok invalid", "paused paused interrupted error")


def test_a_worker_that_is_stuck_in_poll_times_out_alone(coord):
    script = """
        return coord.experiment { groups = { g = { count = 2, daemon = true, worker = {
          poll = function(w)
            coord.store:put(w.name, true)
            if w.rank == 1 then coord.sleep(math.huge) end
          end } } },
          main = function(run)
            coord.store:wait("g/0")
            coord.store:wait("g/1")
            return codes(run:control("g", "pause", nil, { timeout = 1 }))
          end }
    """
    assert coord.run(PANEL + script).result == "ok timeout"


def test_a_failed_configure_leaves_the_worker_as_it_was(coord):
    script = """
        return coord.experiment { groups = {
          g = { daemon = true, manual = true, config = { rate = 1 }, worker = {
          configure = function(_, config) assert(config.rate > 0, "a rate is above 0") end,
          handlers = { rate = function() return coord.self().config.rate end } } } },
          main = function(run)
            local refused = run:control("g", "configure", { rate = -1 })[1].error
            return { refused.code, refused.message, codes(run:control("g", "start")),
              coord.call("g/0", "rate") }
          end }
    """
    code, message, start, rate = coord.run(PANEL + script).result
    assert (code, start, rate) == ("remote", "invalid", 1)
    assert "a rate is above 0" in message


def test_a_first_configure_that_fails_leaves_no_config(coord):
    run = coord.run("""
        return coord.experiment { groups = { g = { daemon = true, manual = true, worker = {
          configure = function() error("refused") end,
          handlers = { config = function() return type(coord.self().config) end } } } },
          main = function(run)
            return { run:control("g", "configure", { rate = 1 })[1].ok, coord.call("g", "config") }
          end }
    """)
    assert run.result == [False, "nil"]


def test_samples_and_batches_are_reported_with_the_time_spent(coord):
    run = coord.run("""
        local polls = 0
        return coord.experiment { groups = { g = { worker = { poll = function(w)
          polls = polls + 1
          if polls == 10 then w:finish() end
          if polls > 5 then return 0, 0 end
          coord.sleep(0.01)
          return 32, 1
        end } } } }
    """)
    stats = run.workers["g/0"]["stats"]
    assert (stats["samples"], stats["batches"]) == (160, 5)
    assert stats["polling_seconds"] >= 0.05
    assert stats["waiting_seconds"] >= 0.004
    rates = {point["name"]: point["value"] for point in run.records("metrics.jsonl")}
    assert rates["samples_per_second"] == pytest.approx(32 * rates["batches_per_second"])


def test_a_killed_worker_reads_as_such_and_its_keys_release_its_watchers(coord, transport):
    script = """
        return coord.experiment { groups = {
          source = { count = 2, restart = "ignore", worker = { configure = function(w)
            coord.store:put("alive/" .. w.name, true, { ephemeral = true })
            coord.store:put("alive/sources", "only a like prefix")
          end } },
          sink = { after = { "source" }, worker = {
            configure = function(w) w:finish_when_gone("alive/source") end } },
        }, main = function(run)
          run:wait("sink", { ready = true })
          run:signal("source/0", "KILL")
          run:wait("source/0")
          local between = codes(run:control("sink", "ping")) .. " " .. states(run, "sink")
          run:control("source/1", "exit")
          run:wait("sink")
          return { between, states(run, "source"), states(run, "sink") }
        end }
    """
    result = coord.run(PANEL + script, "--transport", transport).result
    assert result == ["ok running", "error completed", "completed"]


def test_a_lone_managed_worker_is_restarted(coord):
    run = coord.run("""
        return coord.experiment { groups = { g = { count = 2, restart = "worker", worker = {
          poll = function(w)
            assert(w.rank == 0 or w.attempt == 1)
            w:finish()
          end } } } }
    """)
    assert [(w["state"], w["attempt"]) for w in run.workers.values()] == [
        ("completed", 0),
        ("completed", 1),
    ]


def test_a_handler_is_not_called_before_the_worker_is_configured(coord):
    run = coord.run("""
        local model
        return coord.experiment { groups = { g = { daemon = true, worker = {
          configure = function()
            coord.store:put("loading", true)
            coord.store:wait("asked")
            coord.sleep(0.05)
            model = "loaded"
          end,
          handlers = { model = function() return model end } } } },
          main = function()
            coord.store:wait("loading")
            local answer = coord.call("g/0", "model", nil, { async = true })
            coord.store:put("asked", true)
            return answer:wait()
          end }
    """)
    assert run.result == "loaded"
