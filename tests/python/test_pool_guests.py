"""What one client of a pool does, or fails at, stays its own."""

import coord as api
import pytest
from checks import raises
from coord.testing import Pool
from harness import until

FOREVER = ["sleep", "600"]
FIRST_FAILS = ["sh", "-c", '[ "$COORD_RANK" = 0 ] && exit 3; exec sleep 600']


@pytest.fixture(scope="module")
def pool():
    with Pool(cpus=2) as made:
        yield made


@pytest.fixture(scope="module")
def bystander(pool):
    return api.remote(dict, cpus=0)(alive=True)


@pytest.fixture
def guest(pool, bystander):
    with pool.connect() as client:
        yield client
    assert bystander["alive"]


def states(guest, group):
    until(lambda: all(each.state in ("error", "interrupted") for each in guest.run.workers(group)))
    return [(each.state, each.attempt) for each in guest.run.workers(group)]


@pytest.mark.parametrize(
    "restart, attempt, said",
    [
        ("never", 0, "exited with status 3"),
        ("group", 2, "used up its max_restarts of 2"),
        ("run", 2, "used up its max_restarts of 2"),
    ],
)
def test_a_failure_ends_its_group_alone_and_is_raised_by_a_wait(guest, restart, attempt, said):
    guest.run.start(f"before-{restart}", cmd=FOREVER)
    guest.run.start(restart, cmd=FIRST_FAILS, count=2, restart=restart, max_restarts=2)
    for selector in "*", restart, f"{restart}/1":
        with raises(api.PeerLost, f"(?s)group '{restart}' has failed: {restart}/0 .*{said}"):
            guest.run.wait(selector)
    assert states(guest, restart) == [("error", attempt), ("interrupted", attempt)]
    assert guest.run.wait(f"before-{restart}", ready=True)[0].state == "running"


def test_an_ignored_failure_is_not_raised_and_a_failed_group_can_be_scaled_anew(guest, tmp_path):
    guest.run.start("ignored", cmd=["false"], restart="ignore")
    assert guest.run.wait("ignored")[0].exit_code == 1
    guest.run.start("anew", cmd=["test", "-e", str(tmp_path / "mended")])
    with raises(api.PeerLost):
        guest.run.wait("anew")
    (tmp_path / "mended").touch()
    for count in 0, 1:
        guest.run.scale("anew", count)
    assert guest.run.wait("anew")[0].state == "completed"


def test_a_failure_ends_the_whole_torch_world_and_those_that_come_after(guest):
    guest.run.start("gate", cmd=FOREVER, ready="call")
    guest.run.start("one", cmd=["false"], torch="world", after=["gate"])
    guest.run.start("two", cmd=FOREVER, torch="world", after=["gate"], ready="call")
    guest.run.start("three", cmd=FOREVER, after=["two"])
    guest.run.scale("gate", 0)
    with raises(api.PeerLost, "group 'one' has failed"):
        guest.run.wait("two")
    assert states(guest, "two") == states(guest, "three") == [("interrupted", 0)]


@pytest.mark.parametrize(
    "field, said",
    [
        ("cmd", "`cmd` failed"),
        ("env", "`env` failed"),
        ("config", "`config` failed"),
        ("placement", "the placement policy"),
        ("restart", "the restart policy"),
    ],
)
def test_a_function_of_a_groups_that_fails_ends_that_group(guest, field, said):
    source = f"""return function(run)
      local fields = {{ cmd = {{ "false" }} }}
      fields.{field} = function() error("mistaken") end
      run:start("{field}", fields)
    end"""
    guest.run.load("start.lua", source)
    with raises(api.PeerLost, f"group '{field}' has failed: {said}.*mistaken"):
        guest.run.wait(field)
    assert states(guest, field) == [("error", 0)]


def test_a_client_cannot_finish_the_pool(guest):
    with raises(api.Denied, "cannot finish a pool"):
        guest.run.finish()


@pytest.mark.parametrize("name", ["main", "guest", "agent", "a/b", "", "n" * 5000, "a\0"])
def test_a_name_that_the_engine_would_refuse_is_refused_to_its_sender(guest, name):
    with raises(api.Error):
        guest.run.start(name, cmd=["true"])


def test_a_subscription_that_cannot_be_served_harms_nobody(guest):
    guest.call("main", "coord.run", {"method": "on", "args": ["worker", ""]})
    guest.run.start("heard", cmd=["true"])
    assert guest.run.wait("heard")[0].state == "completed"


def test_the_pool_forgets_the_groups_of_clients_that_have_gone(pool, guest):
    everything = pool.connect(namespace="")
    with pool.connect() as passing:
        for i in range(120):
            passing.run.start(f"passing{i}", cmd=["true"])
        passing.run.wait()

    def remembered():
        workers = everything.call("main", "coord.status")["workers"]
        return sum(each["name"].startswith("passing") for each in workers)

    until(lambda: remembered() <= 50)
    known = 0
    for i in range(120):
        with raises((api.NotFound, api.PeerLost)) as got:
            guest.call(f"passing{i}/0", "anything")
        known += isinstance(got.value, api.PeerLost)
    assert known <= 50, "the engine has forgotten them too"
    guest.run.start("passing0", cmd=["true"], count=3)
    assert [each.state for each in guest.run.wait("passing0")] == ["completed"] * 3


def test_in_an_ordinary_run_a_guests_failed_group_fails_the_run(coord):
    run = coord.start("return coord.experiment { main = function() coord.serve() end }")
    until((run.run_dir / "live.json").exists)
    with api.connect(run_dir=run.run_dir) as client:
        client.run.start("job", cmd=["false"])
        assert "job/0" in run.wait(1).stderr
