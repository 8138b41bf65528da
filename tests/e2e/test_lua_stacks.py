"""`coord why` and `coord stack` give the lines of Lua workers that are outside coord."""

import json
import subprocess

from harness import until

BUSY = """
    local function spin()
      while true do end                                                -- spin
    end
    local function nap() coord.sleep(600) end                          -- nap
    local function group(run, count)
      return { run = function(w) print "up" run(w) end, count = count or 1, per_process = count }
    end
    return coord.experiment { grace = 0, groups = {
      busy = group(function()
        coord.spawn(nap)
        coord.sleep(0)
        coroutine.wrap(spin)()                                         -- wrap
      end),
      shell = group(function() os.execute("sleep 600") end),           -- shell
      reader = group(function() io.popen("sleep 600"):read("a") end),  -- reader
      idle = group(function()
        coord.handle("slow", function() print "up" nap() end)
        coord.call("idle/0", "slow")                                   -- call
      end),
      shared = group(function(w)
        coord.barrier("all"):wait()
        if w.rank == 1 then coord.sleep(0.01) spin() end
        nap()
      end, 3),
      managed = { worker = { poll = function() print "up" spin() end } },
    } }
"""


def line(mark):
    return next(i for i, text in enumerate(BUSY.split("\n"), 1) if text.endswith("-- " + mark))


def ask(coord, run, *words, **options):
    return json.loads(coord.command(*words, "--run-dir", run.run_dir, "--json", **options).stdout)


def tasks_of(report, worker):
    """Each of its stacks that has frames: what it is, what it does, and its lines."""
    return [
        (stack["role"], stack["doing"], [frame["line"] for frame in stack["frames"]])
        for stack in report["stacks"]
        if worker in stack["workers"] and stack["frames"]
    ]


def test_why_gives_the_line_of_a_worker_that_computes_or_is_blocked(coord):
    run = coord.start(BUSY)
    run.expect("up", 9)
    blocked = "blocked in a call that is not coord's"
    expected = [
        f"computing, at experiment.lua:{line('spin')}",
        f"{blocked}, at experiment.lua:{line('shell')}",
        f"{blocked}, at experiment.lua:{line('reader')}",
        f"held up by shared/1, which shares its process, at experiment.lua:{line('nap')}",
    ]

    def has_all():
        text = coord.command("why", "--run-dir", run.run_dir).stdout
        return all(each in text for each in expected)

    until(has_all, expected)


def test_stack_shows_every_task_and_the_running_one_first(coord):
    run = coord.start(BUSY)
    run.expect("up", 9)

    def settled():
        report = ask(coord, run, "stack")
        computing = [s["workers"] for s in report["stacks"] if s["doing"] == "computing"]
        return sorted(computing) == [["busy/0"], ["managed/0"], ["shared/1"]] and report

    report = until(settled)
    first, second = tasks_of(report, "busy/0")
    assert first[:2] == ("main task", "computing") and first[2][:2] == [line("spin"), line("wrap")]
    assert second == ("task", "waiting", [line("nap")])
    idle = {role: lines[0] for role, _, lines in tasks_of(report, "idle/0")}
    assert idle == {"main task": line("call"), "handler of 'slow'": line("nap")}
    assert tasks_of(report, "shell/0")[0][2][0] == line("shell")
    assert ["shared/0", "shared/2"] in [stack["workers"] for stack in report["stacks"]]
    assert any("`sleep 600`" in s["role"] and "shell/0" in s["workers"] for s in report["stacks"])


def test_a_worker_on_another_host_gives_its_line(coord, network):
    script = """
        return coord.experiment { groups = { g = { count = 2, cpus = 1, run = function(w)
          print("on " .. w.host) while true do end
        end } } }
    """
    run, _ = network.form(script, each=["--cpus", 1])
    assert len(set(run.expect(r"\] on (\w+)", 2))) == 2

    def both():
        stacks = ask(coord, run, "stack", prefix=network.hosts[0].prefix)["stacks"]
        return [(s["workers"], s["frames"][0]["line"]) for s in stacks if s["frames"]]

    until(lambda: both() == [(["g/0", "g/1"], 3)])


def test_asking_changes_nothing_for_a_worker_with_a_hook_of_its_own(coord):
    run = coord.start("""
        local function deep(n) return n > 0 and 1 + deep(n - 1) or 0 end
        local function once()
          local events = 0
          local function hook() events = events + 1 end
          debug.sethook(hook, "crl")
          deep(500)
          local next_one = coroutine.wrap(function() while true do coroutine.yield() end end)
          for _ = 1, 20 do next_one() end
          assert(debug.gethook() == hook)
          debug.sethook()
          return events
        end
        return coord.experiment { groups = { g = { count = 2, run = function(w)
          local first = once()
          print "up"
          if w.rank == 1 then assert(os.execute("until [ -e done ]; do sleep 0.05; done")) end
          repeat assert(once() == first and not debug.gethook()) until io.open("done")
        end } } }
    """)
    run.expect("up", 2)
    seen = []

    def often_enough():
        report = ask(coord, run, "stack")
        seen.append(bool(tasks_of(report, "g/0") and tasks_of(report, "g/1")))
        return sum(seen) == 20

    until(often_enough)
    coord.write("", "done")
    run.wait(0)


def test_a_sleep_in_a_c_module_is_not_cut_short(coord):
    source = """
        #include <lua.h>
        #include <unistd.h>
        static int rest(lua_State *L) { lua_pushinteger(L, sleep(600)); return 1; }
        int luaopen_rest(lua_State *L) { lua_pushcfunction(L, rest); return 1; }
    """
    flags = subprocess.check_output(["pkg-config", "--cflags", "lua5.4"], text=True).split()
    words = ["cc", "-shared", "-fPIC", *flags, "-o", "rest.so", coord.write(source, "rest.c")]
    subprocess.run(words, cwd=coord.folder, check=True)
    run = coord.start("""
        return coord.experiment { groups = { g = { run = function()
          local rest = package.loadlib("./rest.so", "luaopen_rest")()
          print "up"
          error("woken with " .. rest() .. " s left")
        end } } }
    """)
    run.expect("up")
    for _ in range(2):
        assert [stack["doing"] for stack in ask(coord, run, "stack")["stacks"]] == ["sleeping"]
