"""A managed worker behaves the same in Lua and in Python.

Both workers read from their environment what each hook does. A word is one of their `actions`, and
for `poll` a JSON list holds what the successive calls return, after which the worker finishes.
"""

import json

import coord
import pytest

LUA_WORKER = """
  local json, polls = require "coord.json", 0
  local function hang() coord.store:put("inside", true) coord.store:wait("never") end
  local actions = {
    nothing = function() end,
    raise = function(hook) error("in " .. hook) end,
    hang = hang,
    absorb = function() pcall(hang) end,
    spin = function() repeat until io.open("release") end,
    follow = function() coord.self():finish_when_gone("leader") end,
  }
  local function act(hook, value) actions[os.getenv(hook) or "nothing"](hook) return value end
  local worker = {
    configure = function(w, config) return act("configure", config) end,
    reconfigure = function(w, args) return act("reconfigure", args) end,
    poll = function(w)
      if not os.getenv("returns") then return act("poll") end
      local returns = json.decode(os.getenv("returns"))
      polls = polls + 1
      if polls == #returns then w:finish() end
      return returns[polls].samples, returns[polls].batches
    end,
    exit = function(w, state) print("exit hook: " .. state) return act("exit", state) end,
    handlers = { config = function() return coord.self().config end },
  }
"""


def python_worker():
    import contextlib
    import json
    import os

    def fail(hook):
        raise RuntimeError(f"in {hook}")

    def hang(_):
        coord.store.put("inside", True)
        coord.store.wait("never")

    def absorb(hook):
        with contextlib.suppress(coord.Cancelled):
            hang(hook)

    def spin(_):
        while not os.path.exists("release"):
            pass

    actions = {"nothing": id, "raise": fail, "hang": hang, "absorb": absorb, "spin": spin}
    actions["follow"] = lambda _: worker.finish_when_gone("leader")
    returns = json.loads(os.environ.get("returns", "[]"))

    def act(hook, value=None):
        actions[os.environ.get(hook, "nothing")](hook)
        return value

    class Worker(coord.Managed):
        def configure(self, config):
            return act("configure", config)

        def reconfigure(self, args):
            return act("reconfigure", args)

        def poll(self):
            if len(returns) == 1:
                self.finish()
            if not returns:
                return act("poll")
            did = returns.pop(0)
            return did.get("samples"), did.get("batches")

        def exit(self, state):
            print("exit hook:", state)
            return act("exit", state)

        def handlers(self):
            return {"config": lambda args, caller: coord.self().config}

    worker = Worker()
    worker.run()


CONTROLLER = """
  local trace = {}
  local function note(command, reply)
    local problem = reply.error
    local outcome = reply.ok and tostring(reply.value)
      or problem.code .. ": " .. problem.message:match("[^:]*$"):gsub("^ ", "")
    trace[#trace + 1] = ("%s -> %s [%s]"):format(command, outcome, run:workers("py")[1].state)
  end
  local function send(command, args) note(command, run:control("py", command, args)[1]) end
"""


@pytest.fixture(params=["lua", "python"])
def play(request, py):
    """Runs one worker under a controller, whose `send` adds a line to the run's result."""

    def run(controller="", manual=False, status=0, returns=None, **hooks):
        if returns:
            pairs = (zip(("samples", "batches"), each, strict=False) for each in returns)
            hooks["returns"] = json.dumps([{k: v for k, v in p if v is not None} for p in pairs])
        env = ", ".join(f"{name} = [==[{value}]==]" for name, value in hooks.items())
        fields = f"manual = {json.dumps(manual)}, config = 'first', env = {{ {env} }}"
        main = f"main = function(run) {CONTROLLER} {controller} run:wait('py') return trace end"
        if request.param == "python":
            fields += ", managed = true"
            return py.run(python_worker, fields=fields, rest=main, status=status, result=False)
        groups = f"groups = {{ py = {{ worker = worker, {fields} }} }}"
        script = f"{LUA_WORKER} return coord.experiment {{ {groups}, {main} }}"
        return py.command.run(script, status=status)

    return run


def ending(run):
    worker = run.workers["py/0"]
    return worker["state"], worker.get("result")


def test_each_command_in_each_state(play):
    run = play(
        """
        send("ping") send("start") send("pause") send("reconfigure", 1) send("configure")
        send("start") send("start") send("configure") send("reconfigure") send("dance")
        send("pause") send("pause") send("configure", "second") send("config") send("exit")
        """,
        manual=True,
    )
    assert run.result == [
        "ping -> pong [ready]",
        "start -> invalid: it has not been configured [ready]",
        "pause -> invalid: it is ready [ready]",
        "reconfigure -> 1 [ready]",
        "configure -> first [ready]",
        "start -> nil [running]",
        "start -> nil [running]",
        "configure -> invalid: it is running [running]",
        "reconfigure -> invalid: it is running [running]",
        "dance -> not_found: py/0 has no method 'dance' [running]",
        "pause -> nil [paused]",
        "pause -> invalid: it is paused [paused]",
        "configure -> second [paused]",
        "config -> second [paused]",
        "exit -> nil [completed]",
    ]
    assert ending(run) == ("completed", "completed")


def test_a_command_whose_hook_raises_changes_nothing(play):
    controller = (
        'send("configure", 2) send("reconfigure") send("config") send("start") send("exit")'
    )
    assert play(controller, manual=True, configure="raise", reconfigure="raise").result[:4] == [
        "configure -> remote: in configure [ready]",
        "reconfigure -> remote: in reconfigure [ready]",
        "config -> first [ready]",
        "start -> invalid: it has not been configured [ready]",
    ]


def test_a_command_is_answered_before_the_next_hook_computes(play):
    controller = 'send("configure") send("start") io.open("release", "w"):close() send("exit")'
    assert play(controller, manual=True, poll="spin").result[1] == "start -> nil [running]"


@pytest.mark.parametrize(("poll", "pause"), [("hang", "stopped: it is ending"), ("absorb", "nil")])
def test_an_interrupt_ends_a_wait_in_poll(play, poll, pause):
    controller = """
        coord.store:wait("inside")
        local pause = coord.spawn(function() return run:control("py", "pause")[1] end)
        send("ping") send("ping") send("interrupt") note("pause", pause:wait())
    """
    run = play(controller, poll=poll)
    assert run.result[1:] == [
        "ping -> pong [running]",
        "interrupt -> nil [interrupted]",
        f"pause -> {pause} [interrupted]",
    ]
    assert ending(run) == ("interrupted", "interrupted")


@pytest.mark.parametrize("hook", ["configure", "poll"])
def test_a_stop_ends_a_wait_and_runs_the_exit_hook(play, hook):
    run = play('coord.store:wait("inside") run:stop("py")', **{hook: "hang"})
    assert ending(run) == ("interrupted", "interrupted")


@pytest.mark.parametrize(
    ("hooks", "cause", "state"),
    [
        ({"configure": "raise"}, "in configure", "error"),
        ({"poll": "raise"}, "in poll", "error"),
        ({"poll": "raise", "exit": "raise"}, "in poll", "error"),
        ({"returns": [[1]], "exit": "raise"}, "in exit", "completed"),
        ({"returns": [["many"]]}, "samples and batches that it did, or nothing", "error"),
        ({"returns": [[1, -1]]}, "samples and batches that it did, or nothing", "error"),
    ],
)
def test_the_first_error_fails_the_worker_and_its_stats_are_kept(play, hooks, cause, state):
    run = play(status=1, **hooks)
    assert run.report["cause"]["message"].endswith(cause)
    assert run.stdout.count("exit hook: ") == 1 and f"exit hook: {state}" in run.stdout
    assert ending(run) == ("error", None)
    assert "polling_seconds" in run.workers["py/0"]["stats"]


@pytest.mark.parametrize(
    ("returns", "totals"),
    [([[32, 1], [], [16], [0, 0], [None, 2]], "[48, 3]"), ([[0.5, 1]], "[0.5, 1]")],
)
def test_what_poll_returns_is_added_up(play, returns, totals):
    stats = play(returns=returns).workers["py/0"]["stats"]
    assert json.dumps([stats["samples"], stats["batches"]]) == totals


def test_it_finishes_once_the_keys_have_come_and_gone(play):
    controller = """
        send("ping") coord.store:put("leader/0", true) coord.store:put("leader/1", true)
        coord.store:delete("leader/0") send("ping") coord.store:delete("leader/1")
    """
    run = play(controller, configure="follow")
    assert run.result == ["ping -> pong [running]"] * 2
    assert ending(run) == ("completed", "completed")
