"""What a worker is given: CPUs, GPUs, memory, ports, and the fields that are functions."""

import os
import signal

import pytest
from mounts import small_disks

SEEN = """
    local args = coord.args { count = 2, gpus = 1.0 }
    local function seen(w)
      return { os.getenv("CUDA_VISIBLE_DEVICES"), table.concat(w.gpus, ",") } end
    return coord.experiment { groups = {
      g = { count = args.count, gpus = args.gpus, run = seen },
      plain = { run = seen },
    } }
"""


def visible(run, group="g"):
    results = [w["result"] for name, w in run.workers.items() if name.startswith(group + "/")]
    assert all(variable == listed for variable, listed in results)
    return [variable for variable, _ in results]


@pytest.mark.parametrize("devices", ["4,5,6,7", "GPU-aa-1,GPU-bb-2,GPU-cc-3,MIG-dd-4"])
def test_workers_see_only_their_own_entries_of_the_visible_devices(coord, devices):
    run = coord.run(SEEN, "gpus=2", env={"CUDA_VISIBLE_DEVICES": devices})
    names = devices.split(",")
    assert visible(run) == [",".join(names[:2]), ",".join(names[2:])]
    assert visible(run, "plain") == [""]


@pytest.mark.parametrize(
    "words, devices, expected",
    [
        (["--gpus", "0-2,5"], "7", ["0", "1", "2", "5"]),
        (["--gpus", "03, 1 - 2, 3"], "7", ["3", "1", "2"]),
        (["--gpus", "all"], "7,6", ["7", "6"]),
        ([], "4-5,-1,6", ["4", "5"]),
    ],
)
def test_a_list_of_gpus_is_read_as_it_was_meant(coord, words, devices, expected):
    env = {"CUDA_VISIBLE_DEVICES": devices}
    assert visible(coord.run(SEEN, f"count={len(expected)}", *words, env=env)) == expected
    coord.run(SEEN, f"count={len(expected) + 1}", *words, env=env, status=2)


@pytest.mark.parametrize("entry", ["3-0", "0-", "0..3", "cuda:0", "[0", "0.1", "0-99999", "two"])
def test_an_entry_that_names_no_gpu_is_refused(coord, entry):
    assert f"--gpus: '{entry}' names" in coord.run(SEEN, "--gpus", f"1,{entry}", status=2).stderr
    env = {"CUDA_VISIBLE_DEVICES": entry}
    assert f"CUDA_VISIBLE_DEVICES: '{entry}'" in coord.run(SEEN, env=env, status=2).stderr


def test_only_the_gpus_whose_devices_can_be_opened_are_counted(coord):
    """Files without permissions stand in for those that a device cgroup withholds."""
    script = coord.write('return require("coord").experiment { main = function() end }')
    with small_disks(coord.folder, {"/dev": "1m"}) as mounts:
        modes = {
            "nvidia0": 0,
            "nvidia1": 0o666,
            "nvidia2": 0,
            "nvidia11": 0o666,
            "nvidiactl": 0o666,
        }
        for name, mode in modes.items():
            mounts.outside(f"/dev/{name}").touch(mode)
        powerless = ["setpriv", "--bounding-set=-all", "env", "-u", "CUDA_VISIBLE_DEVICES"]
        checked = coord.command("check", script, prefix=mounts.prefix + powerless)
    assert ", 2 GPUs)" in checked.stdout


def test_fractions_share_a_gpu(coord):
    run = coord.run(SEEN, "count=5", "gpus=0.25", "--gpus", "3,1")
    assert visible(run) == ["3", "3", "3", "3", "1"]


def test_large_shares_are_placed_first_so_that_a_tight_plan_fits(coord):
    script = """
        local function hold(w) coord.barrier("all", { members = "*" }):wait() return w.gpus[1] end
        return coord.experiment { groups = {
          a = { count = 2, gpus = 0.3, run = hold }, b = { count = 2, gpus = 0.7, run = hold } } }
    """
    run = coord.run(script, "--gpus", "0,1")
    assert [w["result"] for w in run.workers.values()] == ["0", "1", "0", "1"]


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ("count = 8, gpus = 1", ["needs 8 GPUs", "2 are available"]),
        ("count = 3, gpus = 0.6", ["shares that do not fit"]),
        ("count = 3, cpus = 2", ["needs 6 CPUs", "4 are available"]),
        ('count = 2, memory = "500T"', ["of memory", "g: 2 x", "is available"]),
    ],
)
def test_a_plan_that_cannot_fit_is_refused_before_anything_starts(coord, fields, words):
    script = f"""
        return coord.experiment {{ groups = {{
          early = {{ cmd = {{ "touch", "started" }} }}, g = {{ {fields}, cmd = {{ "true" }} }} }} }}
    """
    run = coord.run(script, "--gpus", "0,1", "--cpus", "4", status=2)
    assert all(word in run.stderr for word in words), run
    assert not (coord.folder / "started").exists()
    assert not run.run_dir.exists()


@pytest.mark.parametrize("cpus", [1, 2])
def test_a_host_offers_the_cpus_of_its_affinity_mask(coord, cpus):
    mask = sorted(os.sched_getaffinity(0))[:cpus]
    script = """
        return coord.experiment { groups = { g = { cmd = { "true" }, placement = function(_, hosts)
          coord.result(hosts[1].free_cpus)
          return hosts[1]
        end } } }
    """
    assert coord.run(script, prefix=["taskset", "-c", ",".join(map(str, mask))]).result == len(mask)


def test_workers_past_the_room_stay_pending_until_others_end(coord):
    script = """
        local function work() coord.store:wait("go") return os.getenv("CUDA_VISIBLE_DEVICES") end
        return coord.experiment { groups = { g = { count = 0, gpus = 1, run = work } },
          main = function(run)
            local _, huge = pcall(run.start, run, "huge", { like = "g", gpus = 2 })
            run:scale("g", 3)
            run:wait("g/0", { ready = true })
            local states = {}
            for i, w in ipairs(run:workers("g")) do states[i] = w.state end
            coord.store:put("go", true)
            return { states, huge.code }
          end }
    """
    run = coord.run(script, "--gpus", "7")
    assert run.result == [["running", "pending", "pending"], "limit"]
    assert [w["result"] for w in run.workers.values()] == ["7"] * 3


def test_a_hundred_workers_get_ports_that_differ(coord):
    script = """
        return coord.experiment { groups = { g = { count = 100, ports = { "a", "b" },
          cmd = { "sleep", "600" } } },
          main = function(run)
            local ports = {}
            for _, w in ipairs(run:wait("g", { ready = true })) do
              table.insert(ports, w.ports.a)
              table.insert(ports, w.ports.b)
            end
            run:finish(ports)
          end }
    """
    assert len(set(coord.run(script).result)) == 200


def test_cmd_env_and_config_may_be_functions_of_the_placed_worker(coord):
    script = """
        return coord.experiment { groups = {
          sh = { count = 2, ports = { "p" }, gpus = 1,
            env = function(w) return { WHERE = w.gpus[1] .. ":"
              .. w.local_rank, UNWANTED = false } end,
            cmd = function(w)
              return { "sh", "-c", 'echo "$COORD_NAME $COORD_SIZE $WHERE ${UNWANTED-unset} $0"',
                w.ports.p }
            end },
          lua = { count = 2, config = function(w) return { seed = 10 + w.rank, host = w.host } end,
            run = function(w) return w.config.host == w.host and w.config.seed end },
        } }
    """
    run = coord.run(script, "--gpus", "5,6", env={"UNWANTED": "1"})
    run.expect(r"^\[sh/0\] sh/0 2 5:0 unset \d+$")
    run.expect(r"^\[sh/1\] sh/1 2 6:1 unset \d+$")
    assert [run.workers[f"lua/{rank}"]["result"] for rank in (0, 1)] == [10, 11]


def test_a_function_that_waits_holds_up_only_its_own_group(coord):
    script = """
        return coord.experiment { groups = {
          a = { cmd = function() return { "echo", coord.store:wait("address") } end },
          b = { run = function() coord.store:put("address", "there") end },
        } }
    """
    assert coord.run(script).stdout == "[a/0] there\n"


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ('cmd = function() error("no words") end', "no words"),
        ('cmd = function() return "ls -l" end', "list of words"),
        ('cmd = { "true" }, env = function() return { A = {} } end', "string or a number"),
        ('cmd = { "true" }, config = function() return print end', "`config` failed for g/0"),
    ],
)
def test_a_faulty_function_fails_the_run_with_its_line(coord, fields, words):
    run = coord.run(f"\nreturn coord.experiment {{ groups = {{ g = {{ {fields} }} }} }}", status=1)
    assert words in run.stderr
    assert "experiment.lua:2" in run.report["cause"]["message"]


def test_a_command_from_a_function_that_is_not_there_is_named(coord):
    script = """
        return coord.experiment { groups = { g = { cmd = function() return { "./absent" } end } } }
    """
    assert "./absent" in coord.run(script, status=1).report["cause"]["message"]


@pytest.mark.parametrize(
    "body",
    [
        'run = function() Kept = ("x"):rep(1024):rep(100 << 10) coord.sleep(math.huge) end',
        'cmd = { "sh", "-c", "python3 hog.py; true" }',
    ],
    ids=["itself", "its child"],
)
def test_a_worker_past_its_memory_limit_is_killed_and_its_size_is_shown(coord, body):
    coord.write('import time; kept = b"x" * (100 << 20); time.sleep(600)', "hog.py")
    run = coord.run(
        f' return coord.experiment {{ groups = {{ g = {{ memory = "48M", {body} }} }} }}', status=1
    )
    (size,) = run.expect(
        r"g/0 .* passed its memory limit of 48.0 MiB, and was killed at ([\d.]+) MiB"
    )
    assert float(size) >= 48
    assert "outside" not in run.stderr


def test_a_plain_kill_reads_as_one_from_outside(coord):
    run = coord.start("""
        return coord.experiment { groups = { g = { memory = "256M", run = function(w)
          print("pid", w.pid)
          coord.sleep(math.huge)
        end } } }
    """)
    os.kill(int(run.expect(r"pid\t(\d+)")[0]), signal.SIGKILL)
    assert "SIGKILL from outside" in run.wait(1).stderr
    assert "memory limit" not in run.stderr


@pytest.mark.parametrize("seconds", [2, pytest.param(20, marks=pytest.mark.full)])
def test_a_worker_that_only_computes_is_not_taken_for_dead(coord, seconds):
    script = f"""
        return coord.experiment {{ lost_after = {2 if seconds > 2 else 1}, groups = {{ g = {{
          run = function()
          local enough = os.time() + {seconds}
          while os.time() <= enough do end
          return coord.store:add("alive", 1)
        end }} }} }}
    """
    assert coord.run(script).workers["g/0"]["result"] == 1
