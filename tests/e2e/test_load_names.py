"""Loads have names: loading again, `coord unload`, `coord loads`, and a load's modules."""

import json
import signal
import textwrap

import pytest
from harness import until

EXPERIMENT = """
    local shared = require "shared"
    return coord.experiment {
      groups = { g = { restart = "worker", run = function(w)
        print("up", w.attempt)
        coord.serve()
      end } },
      main = function()
        coord.handle("shared", function() return shared.value end)
        coord.handle("put", function(key) coord.store:put(key, true) end)
        coord.handle("metric", function(value) coord.metric("m", value) end)
        coord.serve()
      end,
    }
"""
HEAD = 'local coord = require "coord" return function(run) '
# It leaves one of everything, and each says which copy it is.
CONTROLLER = """
    local copy = coord.store:add("copies")
    coord.spawn(function()
      local _ <close> = setmetatable({}, { __close = function()
        coord.store:put("cleaned", copy)
        print("ended", copy)
      end })
      coord.sleep(math.huge)
    end)
    run:on("metric", function(m) print("metric", m.value, copy) end)
    coord.store:watch("key", function(key) print("watch", key, copy) end)
    coord.handle("copy", function() return copy end)
"""


class Live:
    def __init__(self, coord, *words):
        coord.write('return { value = require "inner" }', "shared.lua")
        coord.write("return 1", "inner.lua")
        self.coord, self.run = coord, coord.start(EXPERIMENT, *words)
        self.run.expect("up\t0")

    def spawn(self, *words, **options):
        return self.coord.spawn(*words, "--run-dir", self.run.run_dir, **options)

    def command(self, *words, status=0, **options):
        return self.spawn(*words, **options).wait(status)

    def send(self, body, name="c"):
        """Begins to load a function with this body."""
        file = self.coord.write(f"{HEAD}{textwrap.dedent(body)} end", f"{len(self.coord.started)}")
        return self.spawn("load", file.name, "--name", name)

    def load(self, body, name="c", status=0):
        return self.send(body, name).wait(status)

    def call(self, method, *args):
        return json.loads(self.command("call", "main", method, *map(json.dumps, args)).stdout)

    def loads(self):
        return json.loads(self.command("loads", "--json").stdout)["loads"]

    def poke(self, number):
        """Makes one event of each kind, and returns the copies that have acted on each."""
        self.call("metric", number)
        self.call("put", f"key/{number}")
        patterns = rf"^metric\t{number}(?:\.0)?\t(\d)", rf"^watch\tkey/{number}\t(\d)"
        for pattern in patterns:
            self.run.expect(pattern)
        self.load(f'print("poked", {number})', "poke")
        self.run.expect(f"poked\t{number}$")
        self.command("unload", "poke")
        return [int(copy) for pattern in patterns for copy in self.run.expect(pattern)]


@pytest.fixture
def live(coord):
    return Live(coord)


def test_loading_again_replaces_all_that_was_left_and_unloading_ends_it(live):
    for _ in range(3):
        live.load(CONTROLLER + 'run:policy("g", { restart = "never" }) run:scale("g", 2)')
    assert live.run.expect(r"ended\t(\d)", 2) == ["1", "2"]
    assert (live.poke(1), live.call("copy")) == ([3, 3], 3)
    (row,) = live.loads()
    counts = [row[kind] for kind in ("tasks", "callbacks", "watches", "policies")]
    assert (row["name"], row["state"], counts) == ("c", "loaded", [1, 1, 1, 1])
    assert live.command("loads").stdout.split()[-5:] == ["1", "1", "1", "1", "copy"]

    assert live.command("unload", "c").stdout == "c: unloaded\n"
    assert live.command("loads").stdout == "nothing is loaded\n"
    assert "no method 'copy'" in live.command("call", "main", "copy", status=2).stderr
    assert "there is no load 'c'" in live.command("unload", "c", status=2).stderr
    live.call("metric", 2)
    live.call("put", "key/2")
    last = 'run:signal("g/1", "KILL") return { coord.store:get("cleaned"), #run:workers() }'
    assert json.loads(live.load(last).stdout) == [3, 2]
    live.run.expect(r"g/1\] up\t1")
    assert len(live.run.expect("^(?:metric|watch)")) == 2
    events = [e for e in live.run.records("events.jsonl") if e.get("name") == "c"]
    assert [(e["event"], e.get("replaced"), e.get("reason")) for e in events[:4]] == [
        ("load", None, None),
        ("load", True, None),
        ("load", True, None),
        ("unload", None, "unload"),
    ]


def test_one_file_has_one_name_however_it_is_reached(live, coord):
    file = coord.write(HEAD + CONTROLLER + "end", "ops/c.lua")
    (coord.folder / "link").symlink_to("ops")
    live.command("load", "ops/c.lua")
    live.command("load", "./c.lua", cwd=file.parent)
    live.command("load", "link//c.lua")
    assert [row["name"] for row in live.loads()] == [str(file.resolve())]
    file.unlink()
    live.command("unload", "../ops/c.lua", cwd=file.parent)
    assert live.loads() == []


def test_names_stay_text(live):
    name = "a\x1b]0;title\x07\nb %s é"
    live.load('coord.handle("x\\27[2J", print)', name)
    assert live.loads()[0]["name"] == name
    shown = live.command("loads").stdout + live.command("unload", "a\x1b", status=2).stderr
    shown += live.command("unload", name).stdout
    assert "\x1b" not in shown and "\x07" not in shown and shown.count("b %s é") >= 2
    assert "is empty" in live.load("", "", status=2).stderr


def test_what_its_tasks_callbacks_policies_and_modules_start_later_is_its_own(live, coord):
    linger = """
        local coord = require "coord"
        return function(by)
          coord.spawn(function()
            print("began", by)
            print("ended", by, select(2, pcall(coord.sleep, math.huge)).code)
          end)
          coord.handle(by, print)
          coord.store:watch("key", function() print("left behind") end)
        end
    """
    coord.write(linger, "own.lua")
    live.load("""
        local linger = require "own"
        require("shared").linger = dofile "own.lua" -- as if the experiment's module had it
        coord.spawn(function() coord.store:wait("go") linger "task" end)
        run:on("worker", function(w) return w.state == "starting" and linger "callback" end)
        coord.handle("make", function() require("shared").linger "shared module" end)
        run:policy("g", { restart = function(_, given)
          linger "policy"
          given:on("metric", function() print "left behind" end)
          return "worker"
        end })
        run:signal("g", "KILL")
    """)
    live.call("put", "go")
    live.call("make")
    live.run.expect("^began", 4)
    until(lambda: live.loads()[0]["watches"] == 4)
    assert live.loads()[0]["handlers"] == ["callback", "make", "policy", "shared module", "task"]
    live.load("")
    assert len(live.run.expect("^ended.*cancelled$", 4)) == 4
    live.command("call", "main", "shared module", status=2)
    live.call("put", "key/1")
    live.call("metric", 1)
    live.command("stop")
    assert "left behind" not in live.run.wait().stdout


def test_one_copy_acts_while_the_function_runs_and_a_failure_leaves_the_old_one_whole(live):
    policy = 'run:policy("g", { restart = "ignore" })'
    live.load(CONTROLLER + policy)
    sent = live.send(CONTROLLER + policy + 'print "waits" coord.store:wait("go") error "no"')
    live.run.expect("waits")
    assert [row["state"] for row in live.loads()] == ["loaded", "loading"]
    assert (live.poke(1), live.call("copy")) == ([2, 2], 1)
    live.call("put", "go")
    sent.wait(1)
    assert (live.poke(2), live.call("copy")) == ([1, 1], 1)
    assert live.run.expect(r"ended\t(\d)") == ["2"]
    ended = live.load('run:signal("g", "KILL") return run:wait("g")[1].state', "other")
    assert json.loads(ended.stdout) == "error"


def test_no_call_or_change_is_lost_or_doubled_while_it_is_loaded_again_and_again(live):
    counter = """
        coord.handle("slow", function() coord.sleep(0.01) return true end)
        coord.store:watch("key", function() coord.store:add("watched") end)
        run:on("metric", function() coord.store:add("announced") end)
        coord.sleep(0.02)
    """
    live.load(counter)
    driver = live.send(
        """
        local sent = 0
        print "driving"
        while not coord.store:get("enough") do
          sent = sent + 1
          coord.store:put("key/a", sent)
          coord.metric("m", sent)
          assert(coord.call("main", "slow"))
        end
        coord.call("main", "slow")
        return { sent, coord.store:get("watched"), coord.store:get("announced") }
        """,
        "driver",
    )
    live.run.expect("driving")
    for _ in range(8):
        live.load(counter)
    live.call("put", "enough")
    sent, watched, announced = json.loads(driver.wait(0).stdout)
    assert sent == watched == announced > 8


@pytest.mark.parametrize(
    "loop",
    [
        "while true do pcall(coord.sleep, 0.01) tick() end",
        "while true do pcall(pcall, coord.store.wait, coord.store, 'never') tick() end",
        "while true do coroutine.resume(coroutine.create(coord.sleep), 0.01) tick() end",
        "while true do pcall(coroutine.wrap(function() tick() coord.sleep(0.01) end)) end",
    ],
)
def test_code_that_catches_its_cancellation_really_ends(live, loop):
    live.load(f"""
        local function tick() require("shared").value = coord.now() end
        local function stubborn() print "looping" {loop} end
        coord.spawn(stubborn)
        run:on("metric", stubborn)
        coord.handle("stubborn", stubborn)
    """)
    live.call("metric", 1)
    call = live.spawn("call", "main", "stubborn")
    live.run.expect("looping", 3)
    live.command("unload", "c")
    assert "the load 'c' has ended: it was unloaded" in call.wait(1).stderr
    last = live.call("shared")
    live.load("coord.sleep(0.05)")
    assert live.call("shared") == last and "failed" not in live.run.stderr


def test_a_stage_gives_its_item_back(live):
    live.load("""
        coord.queue("q", { capacity = 1 }):put("item")
        coord.stage(coord.queue("q"), function() print "has it" coord.sleep(math.huge) end)
    """)
    live.run.expect("has it")
    live.command("unload", "c")
    assert json.loads(live.load('return coord.queue("q"):get { timeout = 10 }').stdout) == "item"


def test_a_handlers_name_is_not_taken_from_main_or_another_load(live):
    live.load('coord.handle("mine", function() return 1 end)', "first")
    said = live.load('\ncoord.handle("mine", print)', status=1).stderr
    assert ":2: exists: the load 'first' has a handler for 'mine' already" in said
    said = live.load('coord.handle("a", print) coord.handle("shared", print)', status=1).stderr
    assert "the experiment has a handler for 'shared' already" in said
    late = live.send('coord.handle("a", print) coord.handle("b", print) coord.store:wait("go")')
    until(lambda: len(live.loads()) == 2)
    live.load('coord.handle("b", function() return 2 end) coord.store:put("go", 1)', "second")
    assert "the load 'second' has a handler for 'b' already" in late.wait(1).stderr
    live.command("call", "main", "a", status=2)
    assert [live.call(method) for method in ("mine", "shared", "b")] == [1, 1, 2]


def test_loads_of_one_name_at_once_take_turns(live):
    sent = [live.send(CONTROLLER + "coord.sleep(0.05)") for _ in range(4)]
    assert [each.wait().status for each in sent] == [0] * 4
    assert live.run.expect(r"ended\t(\d)", 3) == ["1", "2", "3"]
    assert (live.poke(1), live.call("copy"), len(live.loads())) == ([4, 4], 4, 1)


@pytest.mark.parametrize("how", ["load", "unload", signal.SIGINT, signal.SIGKILL])
def test_a_function_that_never_returns_can_be_ended(live, how):
    live.load(CONTROLLER)
    sent = live.send(CONTROLLER + 'print "waits" while true do pcall(coord.sleep, 1000) end')
    live.run.expect("waits")
    if how == "load":
        live.load(CONTROLLER)
        assert "loaded again before its function had returned" in sent.wait(1).stderr
        assert (live.poke(1), live.call("copy")) == ([3, 3], 3)
    elif how == "unload":
        live.command("unload", "c")
        assert "it was unloaded" in sent.wait(1).stderr and live.loads() == []
        live.run.expect("ended", 2)
    else:
        sent.send(how)
        live.run.expect("the load 'c' is given up")
        assert live.run.expect(r"ended\t(\d)") == ["2"]
        assert (live.poke(1), live.call("copy"), len(live.loads())) == ([1, 1], 1, 1)


def test_a_restart_of_the_run_ends_the_loads(live):
    live.load(CONTROLLER + 'run:policy("g", { restart = "run" })')
    live.load('run:signal("g", "KILL")', "killer")
    live.run.expect(r"\] up", 2)
    live.run.expect("the load 'c' ends, since the run restarts")
    assert live.loads() == []
    unloads = [e for e in live.run.records("events.jsonl") if e["event"] == "unload"]
    assert {(e["name"], e["reason"]) for e in unloads} == {("c", "restart"), ("killer", "restart")}
    live.load(CONTROLLER)
    assert live.poke(1) == [live.call("copy")] * 2


def test_a_load_withdraws_its_own_policy_and_not_a_like_one_of_anothers(live):
    for name, policy in ("a", "ignore"), ("b", "never"), ("a", "ignore"):
        live.load(f'run:policy("g", {{ restart = "{policy}" }})', name)
    ended = live.load('run:signal("g", "KILL") return run:wait("g")[1].state')
    assert json.loads(ended.stdout) == "error"


def test_the_policies_that_place_workers_are_withdrawn_and_a_topology_stays(live):
    live.load("""
        run:policy("g", { placement = function() end, topology = "exponential" })
        run:scale("g", 2)
    """)
    assert live.loads()[0]["policies"] == 1 and "g/1" not in live.run.stdout
    live.command("unload", "c")
    live.run.expect(r"g/1\] up")
    last = [e for e in live.run.records("events.jsonl") if e["event"] == "group"][-1]
    assert (last["count"], last["topology"]["name"]) == (2, "exponential")


def test_a_pool_gets_its_queue_policy_back(coord):
    words = "--listen", "127.0.0.1:0", "--token-file", "token", "--run-dir", "pool"
    coord.spawn("pool", *words)
    until((coord.folder / "pool" / "live.json").exists)

    def command(*words):
        return coord.command(*words, "--run-dir", "pool").stdout

    def policy():
        return json.loads(command("status", "--json"))["pool"]["policy"]

    first = policy()
    coord.write(HEAD + 'run:policy("pool", { queue = function(all) return all[1] end }) end', "q")
    command("load", "q")
    command("load", "q")
    assert policy() == "q:1"
    command("unload", "q")
    assert policy() == first


def test_modules_are_read_afresh_and_mains_are_untouched(live, coord):
    def value():
        return json.loads(live.load('return { require("shared").value, (require "own") }').stdout)

    coord.write("count = (count or 0) + 1 return count", "own.lua")
    assert value() == value() == [1, 1]
    coord.write("return 2", "inner.lua")
    coord.write("return 3", "own.lua")
    assert (value(), live.call("shared")) == ([2, 3], 1)
    coord.write("\nreturn (", "own.lua")
    assert "own.lua:2:" in live.load('require "own"', status=1).stderr
    coord.write('require "own"', "own.lua")
    assert "'own' requires itself" in live.load('require "own"', status=1).stderr
    assert "module 'none' not found" in live.load('require "none"', status=1).stderr


def test_a_module_of_mains_is_shared_while_it_is_unchanged(live):
    live.load('require("shared").value = 5')
    assert live.call("shared") == 5


def test_modules_beside_the_file_are_found_and_go_with_it_to_another_host(coord):
    live = Live(coord, "--listen", "127.0.0.1:0", "--token-file", "token")
    coord.write('return require("lib.b") + require "inner"', "ops/a.lua")
    coord.write(b"\xef\xbb\xbfreturn 10\r\n", "ops/lib/b/init.lua")
    coord.write("return 100", "ops/inner.lua")
    coord.write(HEAD + 'return require("lib" .. ".b") end', "ops/computed.lua")
    assert live.command("load", "ops/computed.lua").stdout == "10\n"

    coord.write(HEAD + 'coord.handle("a", function() return require "a" end) end', "ops/c.lua")
    (address,) = live.run.expect(r"127\.0\.0\.1:\d+")[:1]
    coord.command("load", "ops/c.lua", "--join", address, "--token-file", "token")
    (coord.folder / "ops").rename(coord.folder / "gone")
    assert live.call("a") == 11
