"""The `torch` field and `coord exec`, seen from commands that only show what they were given."""

import re
import signal

import pytest

SHOW = "sh", "-c", "env"
CLEAN = "env", "-u", "OMP_NUM_THREADS", "-u", "GLOO_SOCKET_IFNAME", "-u", "CUDA_VISIBLE_DEVICES"


def environment(run, worker):
    return dict(line.split("=", 1) for line in run.log(worker).splitlines() if "=" in line)


def execute(coord, *words, **options):
    run_dir = coord.folder / f"run{len(coord.started)}"
    return coord.spawn("exec", "--run-dir", run_dir, *words, run_dir=run_dir, **options)


def test_each_rank_gets_what_torchrun_would_give_it(coord):
    run = execute(coord, "-n", 2, "--", *SHOW, prefix=CLEAN).wait(0)
    first, second = environment(run, "rank/0"), environment(run, "rank/1")
    expected = {
        "RANK": "1",
        "WORLD_SIZE": "2",
        "LOCAL_RANK": "1",
        "LOCAL_WORLD_SIZE": "2",
        "GROUP_RANK": "0",
        "GROUP_WORLD_SIZE": "1",
        "ROLE_NAME": "default",
        "ROLE_RANK": "1",
        "ROLE_WORLD_SIZE": "2",
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": first["MASTER_PORT"],
        "TORCHELASTIC_RUN_ID": "run0",
        "TORCHELASTIC_RESTART_COUNT": "0",
        "TORCHELASTIC_MAX_RESTARTS": "0",
        "TORCHELASTIC_USE_AGENT_STORE": "False",
        "TORCHELASTIC_ERROR_FILE": f"{run.run_dir}/logs/rank.1.0.error.json",
        "TORCH_NCCL_ASYNC_ERROR_HANDLING": "1",
        "OMP_NUM_THREADS": "1",
        "GLOO_SOCKET_IFNAME": "lo",
        "PYTHONUNBUFFERED": "1",
        "PWD": str(coord.folder),
    }
    assert {name: second.get(name) for name in expected} == expected


def test_the_users_settings_stand_and_a_lone_rank_keeps_its_threads(coord):
    own = {"OMP_NUM_THREADS": "7", "GLOO_SOCKET_IFNAME": "ib0"}
    seen = environment(execute(coord, "-n", 2, *SHOW, env=own).wait(0), "rank/0")
    assert {name: seen[name] for name in own} == own
    alone = execute(coord, *SHOW, prefix=CLEAN).wait(0)
    assert "OMP_NUM_THREADS" not in environment(alone, "rank/0")


def test_exec_shows_every_rank_all_the_gpus(coord):
    run = execute(coord, "--nproc-per-node=gpu", *SHOW, env={"CUDA_VISIBLE_DEVICES": "4,6"}).wait(0)
    assert [environment(run, name)["CUDA_VISIBLE_DEVICES"] for name in run.workers] == ["4,6"] * 2


@pytest.mark.parametrize("dash", "-_")
def test_torchruns_command_line_works_in_both_spellings(coord, dash):
    coord.write("import os, sys; print(sys.argv[1:], os.environ['WORLD_SIZE'])", "train.py")
    flags = f"--standalone --nnodes=1 --nproc{dash}per{dash}node 3 --max{dash}restarts=2"
    run = execute(coord, *flags.split(), "train.py", "-n", "5", "--", "--verbose").wait(0)
    assert run.stdout.count("['-n', '5', '--', '--verbose'] 3") == 3


def test_a_python_module_can_be_the_command(coord):
    coord.write("print('in the module')", "package/train.py")
    assert "[rank/0] in the module" in execute(coord, "-m", "package.train").wait(0).stdout


@pytest.mark.parametrize("end, status", [("exit 42", 42), ("kill -SEGV $$", 128 + 11)])
def test_exec_exits_as_the_cause_did(coord, end, status):
    run = execute(coord, "-n", 3, "sh", "-c", f"[ $RANK = 1 ] && {end}; exec sleep 1000")
    assert run.wait(status).report["cause"]["worker"] == "rank/1"


@pytest.mark.parametrize(
    "words, complaint",
    [
        ("-n 0 true", "-n takes a whole number, 1 or more, not '0'"),
        ("-n 2 --nproc-per-node 2 true", "give one"),
        ("--max-restarts many true", "--max-restarts takes a whole number"),
        ("--gpus none --nproc-per-node gpu true", "has no GPU"),
        ("-n 2 pyhton3", "coord: the command 'pyhton3' was not found; did you mean 'python3'"),
        ("missing.py", "there is no file missing.py"),
        ("-n 2", "missing argument"),
        ("--nnodes 4:1 true", "the least number of hosts comes first"),
        ("--nnodes 1: true", "--nnodes takes a whole number"),
        ("--nnodes 1:4 -n 2 true", "give --nproc-per-node, not -n"),
        ("--nnodes 1:4 --rdzv-conf join_timeout=soon true", "--rdzv-conf join_timeout takes"),
        ("--nnodes 2:4 true", "--nnodes 2:4, but there is 1 host"),
        ("--nnodes 2 --master-addr a --hostfile hosts true", "--hostfile for one: give one"),
        ("--nnodes 2 true", "--nnodes 2, but there is 1 host: say where they meet"),
        ("--nnodes 2 --master-addr a true", "needs a --token-file"),
        ("--nnodes 2 --node-rank 2 true", "--node-rank 2 is not below --nnodes 2"),
    ],
)
def test_a_wrong_call_starts_nothing(coord, words, complaint):
    assert complaint in coord.command("exec", *words.split(), status=2).stderr
    assert not (coord.folder / "runs").exists()


def test_exec_passes_a_user_signal_to_each_worker_once(coord):
    coord.write(
        """
        import signal
        wanted = {signal.SIGUSR1, signal.SIGUSR2}
        signal.pthread_sigmask(signal.SIG_BLOCK, wanted)
        print("waiting")
        while signal.sigwait(wanted) == signal.SIGUSR1:
            print("got SIGUSR1")
        """,
        "listen.py",
    )
    run = execute(coord, "-n", 3, "listen.py")
    run.expect("waiting", 3)
    run.send(signal.SIGUSR1)
    run.expect("got SIGUSR1", 3)
    run.send(signal.SIGUSR2)
    run.wait(0)
    assert [run.log(name).count("got SIGUSR1") for name in run.workers] == [1, 1, 1]


def test_groups_that_share_a_name_are_one_world_and_each_owns_its_local_ranks_gpu(coord):
    run = coord.run(
        """
        local env = { "env" }
        return coord.experiment { groups = {
          actor = { count = 1, torch = "rl", cmd = env },
          critic = { count = 2, gpus = 2, torch = "rl", cmd = env, env = function(w)
            return { OWN = w.gpus[1] }
          end },
          other = { count = 1, gpus = 1, torch = true, cmd = env },
        } }
        """,
        "--gpus=1-5",
    )
    world = [environment(run, name) for name in ("actor/0", "critic/0", "critic/1")]
    assert [(e["RANK"], e["ROLE_NAME"], e["ROLE_RANK"], e["ROLE_WORLD_SIZE"]) for e in world] == [
        ("0", "actor", "0", "1"),
        ("1", "critic", "0", "2"),
        ("2", "critic", "1", "2"),
    ]
    assert len({(e["WORLD_SIZE"], e["MASTER_PORT"], e["CUDA_VISIBLE_DEVICES"]) for e in world}) == 1
    assert sorted(e["LOCAL_RANK"] for e in world) == ["0", "1", "2"]
    visible = world[0]["CUDA_VISIBLE_DEVICES"].split(",")
    assert [visible[int(e["LOCAL_RANK"])] for e in world[1:]] == [e["OWN"] for e in world[1:]]
    other = environment(run, "other/0")
    assert sorted([*visible, other["CUDA_VISIBLE_DEVICES"]]) == list("12345")
    assert (other["WORLD_SIZE"], other["MASTER_PORT"] == world[0]["MASTER_PORT"]) == ("1", False)


@pytest.mark.parametrize("policy", ["group", "worker"])
def test_after_each_of_twenty_crashes_a_whole_world_has_one_attempt_and_a_new_port(coord, policy):
    run = coord.run(
        """
        local policy = coord.args({ policy = "" }).policy
        local function rank(w)
          print(os.getenv("TORCHELASTIC_RESTART_COUNT"), os.getenv("MASTER_PORT"))
          coord.barrier("all" .. w.attempt, { members = "*" }):wait()
          if w.attempt < 20 then
            assert(w.name ~= "b/1", "crash")
            coord.sleep(math.huge)
          end
        end
        return coord.experiment { groups = {
          a = { torch = "w", run = rank },
          b = { torch = "w", count = 2, run = rank, restart = policy, max_restarts = 20 },
        } }
        """,
        f"policy={policy}",
    )
    seen = [re.findall(r"^(\d+)\t(\d+)$", run.log(name), re.MULTILINE) for name in run.workers]
    assert seen[0] == seen[1] == seen[2]
    assert [int(attempt) for attempt, _ in seen[0]] == list(range(21))
    assert len({port for _, port in seen[0]}) == 21


def test_a_world_starts_only_when_all_of_it_fits_and_holds_no_room_meanwhile(coord):
    run = coord.run(
        """
        return coord.experiment {
          groups = { holder = { gpus = 1, cmd = { "sleep", "1000" } } },
          main = function(run)
            run:wait("holder", { ready = true })
            run:start("world", { count = 2, gpus = 1, torch = true, cmd = { "true" } })
            run:start("small", { gpus = 1, cmd = { "true" } })
            run:wait("small")
            local before = run:workers("world")
            run:stop("holder")
            return { before[1].state, before[2].state, run:wait("world")[2].state }
          end,
        }
        """,
        "--gpus=0,1",
    )
    assert run.result == ["pending", "pending", "completed"]


def test_a_running_world_grows_by_a_restart_and_takes_no_new_group(coord):
    run = coord.run("""
        local show = "echo $TORCHELASTIC_RESTART_COUNT of $WORLD_SIZE"
        local cmd = { "sh", "-c", show .. "; [ $WORLD_SIZE = 3 ] || exec sleep 1000" }
        return coord.experiment {
          groups = { g = { count = 2, torch = "w", cmd = cmd } },
          main = function(run)
            run:wait("g", { ready = true })
            local _, joined = pcall(run.start, run, "h", { torch = "w", cmd = cmd })
            run:scale("g", 3)
            return joined.message
          end,
        }
    """)
    assert "keeps the size that it began with" in run.result
    assert run.stdout.count("1 of 3") == 3


@pytest.mark.parametrize(
    "groups, complaint",
    [
        ("a = { torch = true, gpus = 0.5, run = f }", "takes whole GPUs only"),
        ("a = { torch = 1, run = f }", "true, false or the name of a world"),
        (
            'a = { torch = "w", run = f }, b = { after = "a", run = f },'
            'c = { torch = "w", after = "b", run = f }',
            "'c' would wait for 'a'",
        ),
    ],
)
def test_a_world_that_cannot_work_is_refused(coord, groups, complaint):
    script = f" local f = print return coord.experiment {{ groups = {{ {groups} }} }}"
    assert complaint in coord.run(script, status=2).stderr
