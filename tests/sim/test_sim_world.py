"""What a script finds under the simulator."""

import pytest
from simulating import EXAMPLES, group, results, simulate


@pytest.mark.parametrize("transport", ["auto", "tls"])
def test_the_first_example_runs_across_hosts(coord, transport):
    words = ["--hosts", 4, "--cpus", 1, "--transport", transport]
    run = simulate(coord, EXAMPLES / "average.lua", *words)
    assert [worker["host"] for worker in run.report["workers"]] == [f"host{i}" for i in range(4)]
    assert [worker["result"] for worker in run.report["workers"]] == [1.5] * 4


def test_each_worker_has_its_own_globals_upvalues_and_libraries(coord):
    body = """
        upvalue, global, string.mine = upvalue + 1, (global or 0) + 1, (string.mine or 0) + 1
        coord.barrier("all"):wait()
        return upvalue + global + ("").mine"""
    assert results(simulate(coord, "\nlocal upvalue = 0" + group(body, 3))) == [3, 3, 3]


def test_a_worker_can_change_and_collect_all_that_it_began_with(coord):
    body = """
        local names = {}
        for i = 1, 20000 do names[i], _G["name" .. i] = "name" .. i, i end
        for i, name in ipairs(names) do assert(_G[name] == i) _G[name] = nil end
        names, coord.stage, package.loaded.utf8, utf8 = nil
        collectgarbage("generational")
        collectgarbage()
        coord.barrier("all"):wait()
        kept = setmetatable({}, { __gc = function() io.open("end" .. w.rank, "w"):close() end })
        return { coord.spawn(coord.store.add, coord.store, "n"):wait(), math.random(1 << 40) }"""
    counts, drawn = zip(*results(simulate(coord, group(body, 3))), strict=True)
    assert sorted(counts) == [1, 2, 3] and len(set(drawn)) == 3
    assert sorted(path.name for path in coord.folder.glob("end*")) == ["end0", "end1", "end2"]


def test_a_sleep_moves_every_clock(coord):
    body = """
        local a, b, c = coord.now(), os.time(), os.clock()
        coord.sleep(86400)
        return { coord.now() - a, os.time() - b, os.clock() - c, os.date("!%F") }"""
    *spans, date = results(simulate(coord, group(body)))[0]
    assert spans == pytest.approx([86400] * 3) and date == "2000-01-02"


def test_links_have_latency_and_bandwidth(coord):
    body = """
        if w.rank == 0 then
          coord.handle("take", function() end)
          return coord.sleep(60)
        end
        local times = {}
        for i, size in ipairs { 1, 1, 1000000 } do
          local began = coord.now()
          coord.call("w/0", "take", ("x"):rep(size))
          times[i] = coord.now() - began
        end
        return times"""
    words = ["--hosts", 2, "--cpus", 1, "--latency", "10ms", "--bandwidth", "8Mbit"]
    _, small, large = results(simulate(coord, group(body, 2), *words))[1]
    assert 0.02 <= small <= 0.026 and 1.02 <= large <= 1.026


def test_hosts_can_differ(coord):
    fields = """gpus = 2, placement = function(w, hosts)
        for _, host in ipairs(hosts) do
          if host.labels.zone == "b" and host.labels.site == "x" then return host end
        end
      end"""
    words = ["--hosts", 4, "--gpus", 0, "--label", "site=x", "--host", "2-3:gpus=2,zone=b"]
    run = simulate(coord, group("return { w.host, w.gpus }", 2, fields), *words)
    assert results(run) == [["host2", ["0", "1"]], ["host3", ["0", "1"]]]


def test_output_environment_files_and_exit_are_the_workers_own(coord):
    (coord.folder / "sub").mkdir()
    body = """
        io.stdout:setvbuf("full")
        io.write("a") print("b") io.stderr:write(os.getenv("COORD_RANK"), os.getenv("OWN"), "\\n")
        io.open("made", "w"):close()
        assert(not pcall(os.execute, "true") and not pcall(io.popen, "true"))
        os.exit(3)"""
    fields = 'env = { OWN = "!" }, cwd = "sub", restart = "ignore"'
    run = simulate(coord, group(body, 2, fields))
    assert "[w/1] ab\n" in run.stdout and "[w/1] 1!\n" in run.stderr
    assert (coord.folder / "sub" / "made").exists()
    assert [worker["exit_code"] for worker in run.report["workers"]] == [3, 3]


def test_a_command_runs_its_stand_in(coord):
    run = simulate(
        coord,
        """
        return coord.experiment {
          groups = { server = {
            cmd = { "no-such-program" }, ports = { "http" }, ready = { port = "http" },
            sim = function(w) coord.sleep(5) return w.group .. w.ports.http end,
          } },
          main = function(run)
            run:wait("server")
            run:start("second", { like = "server" })
          end,
        }""",
    )
    assert results(run) == ["server15000", "second15001"]


def test_a_command_without_a_stand_in_is_refused_by_name(coord):
    script = '\nreturn coord.experiment { groups = { trainer = { cmd = { "true" } } } }'
    for words in ([], ["--seeds", 50]):
        run = simulate(coord, script, *words, status=2)
        assert "experiment.lua:2" in run.stderr and "'trainer' runs a command" in run.stderr
        assert not run.run_dir.exists()


def test_managed_workers_and_durable_keys_work(coord):
    run = simulate(
        coord,
        """
        return coord.experiment {
          groups = { w = { count = 2, restart = "run", worker = {
            poll = function(w)
              coord.sleep(1)
              assert(coord.store:get("attempts") == 2, "the first attempt fails")
              w:finish()
            end,
          } } },
          main = function()
            coord.store:put("attempts", (coord.store:get("attempts") or 0) + 1, { durable = true })
          end,
        }""",
    )
    assert [worker["attempt"] for worker in run.report["workers"]] == [1, 1]


def test_pairs_next_and_sort_keep_their_meaning(coord):
    body = """
        local a, b, c = {}, print, coord.tensor("f32", { 1 })
        local d = coroutine.create(print)
        local t = { 1, 2, [2.5] = 3, a = 4, ab = 5, [false] = 6 }
        t[d], t[c], t[a], t[b] = 10, 9, 8, 7
        local seen = {}
        for key, value in pairs(t) do seen[#seen + 1] = value end
        for key, value in next, t do
          for _ in next, t do end
          seen[#seen + 1], t[key] = value, nil
        end
        assert(next(t) == nil)
        for size = 0, 70 do
          local list = {}
          for i = 1, size do list[i] = { math.random(5), i } end
          table.sort(list, function(x, y) return x[1] < y[1] end)
          for i = 2, size do
            assert(list[i - 1][1] * 100 + list[i - 1][2] < list[i][1] * 100 + list[i][2])
          end
        end
        return seen"""
    assert results(simulate(coord, group(body))) == [2 * list(range(1, 11))]


def test_many_workers_pass_barriers_on_many_hosts(coord):
    script = EXAMPLES.parent / "tests" / "bench" / "experiments" / "simulated.lua"
    run = simulate(coord, script, "workers=300", "barriers=5", "--hosts", 50, "--cpus", 6)
    assert len({worker["host"] for worker in run.report["workers"]}) == 50


@pytest.mark.parametrize(
    "words",
    [
        ["workers=32", "hours=6", "failures=3", "--hosts", 4],
        pytest.param(["--hosts", 64], marks=pytest.mark.full),
    ],
)
def test_the_example_finds_that_restarting_less_wastes_less(coord, words):
    run = simulate(coord, EXAMPLES / "restart_policies.lua", *words)
    assert 0.3 < run.result["group"] < run.result["worker"] < 1
    assert run.stdout.count("useful work") == 2
