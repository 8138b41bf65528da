"""Small blocking calls of a team, from C: with no operation they do all that they do with one."""

import re
import signal

import pytest
from harness import program
from stuck import experiment, waiters, why

IGNORED = 'restart = "ignore",'


def group(name, count, *words, fields=""):
    command = ", ".join(f'"{word}"' for word in (program("fast_path"), *words))
    return f"{name} = {{ count = {count}, {fields} cmd = {{ {command} }} }},"


def calls_and_operations(run):
    counts = re.findall(r"(\d+) calls, (\d+) operations", run.stdout)
    return [sum(map(int, column)) for column in zip(*counts, strict=True)]


def check_mixed(coord, count, seed):
    run = coord.run(experiment(group("w", count, "mixed", seed)))
    assert run.stdout.count(" calls, ") == count
    return calls_and_operations(run)


@pytest.mark.parametrize("count", [1, 2, 3])
def test_it_keeps_order_and_mismatches_among_asynchronous_timed_and_large_calls(coord, count):
    calls, operations = check_mixed(coord, count, count)
    assert operations < calls


@pytest.mark.full
@pytest.mark.parametrize(("count", "seed"), [(2, 11), (2, 12), (4, 13), (8, 14), (9, 15)])
def test_so_it_does_with_more_members_and_other_seeds(coord, count, seed):
    check_mixed(coord, count, seed)


@pytest.mark.parametrize("flags", [["--transport", "tls"], ["--trace"]])
def test_it_is_not_taken_over_tls_or_in_a_traced_run(coord, flags):
    calls, operations = calls_and_operations(
        coord.run(experiment(group("w", 2, "mixed", 1)), *flags)
    )
    assert operations > calls


def transcript(coord, count, manner, seed):
    """The verb, hash, status and message of each call; and the verbs that took the fast path."""
    run = coord.run(experiment(group("w", count, manner, seed)))
    lines = re.findall(r"call (\S+) (\w+) (fast|general) (\w+) (\w+): ?(.*)", run.stdout)
    calls = {number: (verb, *outcome) for number, verb, _, *outcome in lines}
    return calls, {verb for _, verb, path, *_ in lines if path == "fast"}


@pytest.mark.parametrize(
    ("count", "seed"),
    [(2, 1), (3, 2), *(pytest.param(2 + n % 7, n, marks=pytest.mark.full) for n in range(3, 24))],
)
def test_it_gives_the_same_results_and_errors_as_the_general_path(coord, count, seed):
    plain, fast_verbs = transcript(coord, count, "plain", seed)
    general, none = transcript(coord, count, "timed", seed)
    assert fast_verbs == {"send", "recv", "allreduce"}
    assert not none
    assert {status for _, _, status, _ in general.values()} == {
        "ok",
        "mismatch",
        "invalid",
        "closed",
    }
    assert plain == general


@pytest.mark.parametrize("per_process", [1, 2])
def test_it_meets_lua_members_also_if_they_share_a_process(coord, per_process):
    in_lua = f"""l = {{ count = 2, per_process = {per_process}, run = function()
      local team, x = coord.team {{ "w", "l" }}, coord.tensor("f32", {{ 4 }})
      for step = 0, 299 do
        team:allreduce(x:fill(step))
        assert(x[4] == 3 * step)
      end
    end }}"""
    coord.run(experiment(group("w", 1, "sums", fields='env = { TEAM = "w,l" },') + in_lua))


def test_it_refuses_what_an_operation_refuses(coord):
    coord.run(experiment(group("w", 2, "refusals")))


@pytest.mark.parametrize("teams", [8, pytest.param(100, marks=pytest.mark.full)])
def test_a_kill_tears_nothing_and_loses_no_completed_send(coord, teams):
    for first in range(0, teams, 4):
        groups = [
            group(f"t{seed}", size, "killed", seed, coord.folder / f"sent{seed}", fields=IGNORED)
            for seed, size in enumerate([2, 2, 3, 3], first)
        ]
        run = coord.run(experiment("\n".join(groups)))
        assert run.stdout.count("survived") == 6, run


@pytest.mark.parametrize(
    ("call", "what"),
    [
        ("recv", "rank 1 of team 'w' to send"),
        ("allreduce", "allreduce in team 'w' (collective 21)"),
    ],
)
def test_why_sees_its_wait_and_a_stop_ends_it(coord, call, what):
    run = coord.start(experiment(group("w", 2, call)))
    run.expect("calling|resting", 2)
    report = why(coord, run, lambda report: what in [wait["what"] for wait in report["waits"]])
    assert waiters(report) == ["w/0"]
    assert "w/1" in str(report["waits"][0]["missing"])
    run.send(signal.SIGTERM)
    run.wait(128 + signal.SIGTERM)


def test_a_member_that_times_out_names_the_missing_and_fails_its_wait(coord):
    run = coord.start(experiment(group("w", 3, "timeout")))
    run.expect(r"peer_lost: .*w/1")
