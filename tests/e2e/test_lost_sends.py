"""A run does not complete with a send lost and its sender unaware of that."""

import pytest
from stuck import experiment

SEND = "team:send(1, x); team:send(1, x); coord.store:put('sent', true)"
REFUSE = "assert(not pcall(team.recv, team, 0, coord.tensor('f32', { 5 }))); team:recv(0, x)"


def pair(receiver: str, fields: str = "") -> str:
    """w/0 sends twice and ends, and then w/1 does its part."""
    body = f"""
        local x = coord.tensor("f32", {{ 4 }})
        if w.rank == 0 then local team = coord.team() {SEND} return end
        pcall(coord.store.wait, coord.store, "never", {{ from = "w/0" }})
        {receiver}"""
    return experiment(f"w = {{ count = 2, {fields} run = function(w) {body} end }}")


@pytest.mark.parametrize("fields", ["", "per_process = 2,"])
@pytest.mark.parametrize(
    ("receiver", "message"),
    [
        (f"local team = coord.team() {REFUSE}", "mismatch: w/1 refused an earlier send from w/0"),
        ("coord.team():recv(0, x)", "peer_lost: w/1 left team 'w' without receiving 1 send from"),
        ("", "peer_lost: w/1 left team 'w' without receiving 2 sends from w/0"),
    ],
)
def test_the_run_fails_in_the_name_of_a_sender_that_has_ended(
    coord, transport, fields, receiver, message
):
    run = coord.run(pair(receiver, fields), "--transport", transport, status=1)
    assert run.report["status"] == "failed" and run.report["cause"]["worker"] == "w/0"
    assert message in run.report["cause"]["message"] and message in run.stderr


def test_the_run_completes_if_all_are_received(coord, transport):
    receiver = "local team = coord.team(); team:recv(0, x); team:recv(0, x)"
    assert coord.run(pair(receiver), "--transport", transport).report["status"] == "completed"


def test_a_receiver_whose_failure_is_ignored_accounts_for_what_it_was_sent(coord):
    run = coord.run(pair("coord.team(); error 'broken'", "restart = 'ignore',"))
    assert run.report["status"] == "completed"


@pytest.mark.parametrize("sender", ["main", "w/0"])
def test_main_is_held_to_account_like_any_member(coord, sender):
    body = f"""function(w)
        local team = coord.team {{ "main", "w" }}
        if coord.self().name == "{sender}" then
          team:send(1 - team.rank, coord.tensor("f32", {{ 4 }}))
          coord.store:put("sent", true)
        end
        coord.store:wait("sent")
      end"""
    run = coord.run(experiment(f"w = {{ run = {body} }}", f"main = {body},"), status=1)
    assert f"without receiving 1 send from {sender}" in run.report["cause"]["message"]
