"""The state machine of managed workers by itself: events in, effects out."""

import pytest
from coord import _core


def trace(step, *events):
    """One line for each event, with the effects that follow it."""

    def show(effect, argument):
        return f"{effect}({argument})" if argument and effect != "stats" else effect

    return [" ".join(show(*each) for each in step(0, event)) for event in events]


def polling():
    step = _core.managed(False, True)
    assert trace(step, "done", "done", "done", "done") == [
        "state(ready) configure",
        "state(running) serve",
        "take",
        "poll",
    ]
    return step


def test_a_manual_worker_waits_for_its_commands():
    events = "done done done configure done start pause exit done done done".split()
    assert trace(_core.managed(True, True), *events) == [
        "state(ready) serve",
        "take",
        "wait(inf)",
        "configure",
        "reply take",
        "state(running) reply take",
        "stats state(paused) reply take",
        "reply take",
        "stats",
        "exit(completed)",
        "result finish(completed)",
    ]


def test_commands_that_are_left_at_the_end_are_answered():
    assert trace(polling(), "stopped", "pause", "interrupt", "done") == [
        "take",
        "refuse(['stopped', 'it is ending']) take",
        "reply take",
        "stats",
    ]


def test_the_exit_hook_runs_even_if_nothing_can_be_reported_and_the_first_error_stands():
    assert trace(polling(), "raised", "done", "raised", "raised") == [
        "fail take",
        "stats",
        "exit(error)",
        "finish(error)",
    ]


def test_the_pause_grows_only_while_polls_return_zeros():
    step = polling()

    def pause_after(*event):
        [(effect, seconds)] = step(0, *event)
        assert effect == "wait" and trace(step, "done") == ["poll"]
        return seconds

    assert pause_after("counted", 0, 0) == pytest.approx(0.0011)
    assert [pause_after("counted", 0, 0) for _ in range(40)][-1] == 0.02
    assert pause_after("done") == 0.001
    assert [pause_after("counted", 0, 1) for _ in range(40)] == [0] * 40
    assert pause_after("counted", 0, 0) == pytest.approx(0.0011)


def test_the_rates_are_reported_each_second():
    step = polling()
    assert step(0.5, "counted", 32, 1) == [["wait", 0]]
    step(1.5, "done")
    assert dict(step(2, "counted", 32, 1))["stats"] == {
        "samples": 64,
        "batches": 2,
        "polling_seconds": 1,
        "waiting_seconds": 1,
        "samples_per_second": 32,
        "batches_per_second": 1,
        "polling_share": 0.5,
    }
