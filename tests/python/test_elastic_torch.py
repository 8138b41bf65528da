"""coord.elastic.Optimizer. Most of the cases are in tests/programs/elastic_cases.py."""

import json
import os
import re
import signal
import subprocess
import time

import pytest
from harness import ROOT, TORCH_PYTHON, needs_torch, until
from launching import ENV
from manual import assert_prints, blocks_of

pytestmark = needs_torch

CASES = ROOT / "tests" / "programs" / "elastic_cases.py"
ARITHMETIC = [
    "short_steps_and_idle_members_train_as_one_process",
    "every_kind_of_parameter_is_averaged_and_healed",
]
MANUAL = [b for b in blocks_of(ROOT / "docs" / "pytorch-elastic.md") if b.language == "python"]


def run_cases(coord, backend, *cases, restarts=0):
    words = ", ".join(f'"{word}"' for word in (TORCH_PYTHON, CASES, backend, *cases))
    policy = f'restart = "elastic", max_restarts = {restarts}' if restarts else ""
    script = f"""
        return coord.experiment {{ groups = {{
          py = {{ count = 3, cmd = {{ {words} }}, {policy} }},
        }} }}
    """
    run = coord.run(script, env=ENV | {"GLOO_SOCKET_IFNAME": "lo"})
    assert sorted(re.findall(r"passed: (\w+)", run.stdout)) == sorted(cases * 3), run
    return run


def test_importing_coord_does_not_import_pytorch():
    check = "import sys, coord; assert 'torch' not in sys.modules; coord.elastic.Optimizer"
    subprocess.run([TORCH_PYTHON, "-c", check], env=ENV, check=True)


def test_steps_batches_and_checkpoints(coord):
    run_cases(
        coord,
        "coord",
        *ARITHMETIC,
        "a_rate_that_the_body_sets_reaches_idle_members",
        "buffers_are_rank_zeros_after_a_commit_and_restored_after_a_failure",
        "a_body_that_continues_breaks_or_raises_loses_no_index",
        "a_checkpoint_resumes_with_another_size_in_a_later_loop",
        "a_checkpoint_of_any_moment_resumes_at_its_epoch_and_its_rate",
        "a_member_that_differs_raises_and_the_others_go_on",
        "bad_input_is_named",
    )


def test_gloo_carries_the_gradients(coord):
    run_cases(
        coord,
        "gloo",
        "process_groups_leave_nothing_behind",
        *ARITHMETIC,
        "a_process_group_that_cannot_be_closed_holds_nobody_up",
        "a_process_group_that_cannot_be_made_raises",
        "a_member_that_is_silent_in_the_rendezvous_or_the_sum_is_dropped",
    )


@pytest.mark.parametrize("backend", ["coord", pytest.param("gloo", marks=pytest.mark.full)])
def test_replacements(coord, backend):
    case = "a_replacement_is_healed_although_its_first_source_dies"
    run = run_cases(coord, backend, case, restarts=2)
    assert [worker["attempt"] for worker in run.workers.values()] == [1, 0, 1]


@pytest.mark.full
def test_a_replacement_does_not_repeat_the_code_of_earlier_epochs(coord):
    run_cases(coord, "coord", "a_replacement_goes_straight_to_the_teams_epoch", restarts=1)


@pytest.mark.full
@pytest.mark.parametrize("block", MANUAL, ids=repr)
def test_the_manual(coord, block):
    words = "exec", "--elastic", "-n", 2, TORCH_PYTHON, coord.write(block.code, "train.py")
    assert_prints(block, coord.command(*words, env=ENV))


@pytest.mark.full
@pytest.mark.parametrize("backend, polite", [("coord", True), ("gloo", False)])
def test_the_team_shrinks_grows_and_is_stopped(coord, py, backend, polite):
    def body():
        import torch

        model = torch.nn.Linear(1, 1)
        sgd, size = torch.optim.SGD(model.parameters(), 0.1), None
        optimizer = coord.elastic.Optimizer(sgd, model, backend=os.environ["BACKEND"])
        for indices in optimizer.batches(25, batch_size=4, epochs=10**9):
            model(torch.ones(len(indices), 1)).square().mean().backward()
            if optimizer.step() and optimizer.team.size != size and optimizer.team.rank == 0:
                size = optimizer.team.size
                print(f"{size} members")
            if os.environ["POLITE"] and coord.stopping():
                print(f"stopped at step {optimizer.steps}")
                break

    env = {"BACKEND": backend, "POLITE": "1" * polite, "GLOO_SOCKET_IFNAME": "lo"}
    run = py.start(body, count=2, fields='restart = "elastic"', python=TORCH_PYTHON, env=env)
    run.expect("2 members")
    for count in 1, 3:
        coord.command("scale", "py", count, "--run-dir", run.run_dir)
        run.expect(f"{count} members")
    run.send(signal.SIGTERM)
    assert run.wait().report["status"] == "interrupted" and "Traceback" not in run.stderr, run
    assert len(re.findall("stopped at step", run.stdout)) == 4 * polite, run


@pytest.mark.full
def test_why_names_the_member_that_a_process_group_waits_for(coord, py):
    def body():
        import torch
        from coord._elastic_groups import ProcessGroups

        model = torch.nn.Linear(1, 1)
        sgd = torch.optim.SGD(model.parameters())
        optimizer = coord.elastic.Optimizer(sgd, model, backend="gloo")
        while True:
            if optimizer.begin() == 2 and optimizer.team.rank == 1:
                ProcessGroups.sum = lambda *_: (print("held"), time.sleep(600))
            model(torch.ones(1)).backward()
            optimizer.step()

    run = py.start(body, count=3, python=TORCH_PYTHON, env={"GLOO_SOCKET_IFNAME": "lo"})
    run.expect("held")

    def waits():
        why = json.loads(coord.command("why", "--json", "--run-dir", run.run_dir).stdout)
        return [(each["workers"], [at["name"] for at in each["missing"]]) for each in why["waits"]]

    until(lambda: waits() == [(["py/0", "py/2"], ["py/1"])])
    why = coord.command("why", "--run-dir", run.run_dir).stdout
    assert "attend in team 'py' (step 3)" in why and py.line_of("held") in why, why
    stack = coord.command("stack", "py/1", "--run-dir", run.run_dir).stdout
    assert re.search(r"^ +coord/elastic.py:\d+ in step", stack, re.MULTILINE), stack
