"""The files that go along with a client's actors, actors on other hosts, and `coord.testing`."""

import os
import re
import signal
import sys
import textwrap

import coord as api
import pytest
from checks import raises
from coord.testing import Pool
from harness import ROOT, TORCH_PYTHON, Process, ended, needs_torch, until
from hosts import PORT, needs_root
from launching import ENV

HEADER = "import coord, os, sys\n"


@pytest.fixture(scope="module")
def pool():
    with Pool() as made:
        yield made


def write_project(coord, files):
    for name, source in files.items():
        coord.write(source, f"project/{name}")
    return coord.folder / "project"


def client(coord, script, *words, prefix=(), python=sys.executable, env=None):
    """Starts a script from another folder than its own."""
    env = os.environ | ENV | (env or {})
    coord.started.append(Process([*prefix, python, script, *words], cwd=coord.folder, env=env))
    return coord.started[-1]


PROJECT = {
    "main.py": """
        import coord, os, sys
        print("top level")
        coord.connect(sys.argv[1], sys.argv[2], files=["data", "**/*.sh"])
        from agents.reader import Reader, Shape

        reader = Reader()
        assert os.path.realpath(reader.where()) != os.path.dirname(os.path.realpath(__file__))
        assert type(reader.shape()) is Shape
        print(reader.survey())
    """,
    "agents/__init__.py": "",
    "agents/reader.py": """
        import coord, os
        import settings

        class Shape:
            pass

        @coord.remote
        class Reader:
            def __init__(self):
                super(Reader, self).__init__()

            def where(self):
                return os.getcwd()

            def shape(self):
                return Shape()

            def survey(self):
                from tools.late import WORD

                found = [os.path.join(top, name) for top, a, b in os.walk(".") for name in a + b]
                found = sorted(path[2:] for path in found if "__pycache__" not in path)
                return WORD, found, os.access("bin/go.sh", os.X_OK), len(open("data/big").read())
    """,
    "settings.py": """
        import coord, os
        if "COORD_LAUNCH" in os.environ:
            coord.connect("127.0.0.1:0", "not/on/this/host")
    """,
    "tools/__init__.py": "",
    "tools/late.py": "WORD = 'late'",
    "data/big": "x" * (4 << 20),
    "data/é f.txt": "",
    "bin/go.sh": "",
    "notes.txt": "",
    "scratch/loose.py": "",
}
SENT = (
    "agents,agents/__init__.py,agents/reader.py,bin,bin/go.sh,data,data/big,data/empty,"
    "data/é f.txt,main.py,settings.py,tools,tools/__init__.py,tools/late.py"
)


def test_sources_and_globs_go_along_and_a_top_level_connect_does_not_recurse(coord, pool):
    root = write_project(coord, PROJECT)
    (root / "data" / "empty").mkdir()
    (root / "data" / "loop").symlink_to(root / "data")
    (root / "bin" / "go.sh").chmod(0o755)
    done = client(coord, root / "main.py", pool.address, pool.token_file).wait(0)
    sent = SENT.split(",")
    assert done.stdout == f"top level\n{('late', sent, True, 4 << 20)}\n"
    assert "top level" not in "".join(log.read_text() for log in pool.run_dir.glob("logs/*"))


def test_a_module_that_makes_actors_at_its_top_level_is_told_so(coord, pool):
    module = HEADER + "@coord.remote\nclass Again:\n    pass\nAgain()\n"
    main = HEADER + "coord.connect(*sys.argv[1:])\nimport again\n"
    root = write_project(coord, {"main.py": main, "again.py": module})
    done = client(coord, root / "main.py", pool.address, pool.token_file).wait(1)
    assert "again.py calls Again() at its top level" in done.stderr


@pytest.mark.parametrize(
    "files, complaint",
    [
        ("*.nothing", "'\\*.nothing' matches nothing in"),
        (["../x"], "lies outside the project"),
        (["/etc/hosts"], "lies outside the project"),
        ([3], "a list of paths and globs"),
    ],
)
def test_wrong_files_are_refused_at_once(pool, files, complaint):
    with raises(api.Invalid, complaint):
        pool.connect(files=files)


def test_what_is_listed_is_sent_or_named(pool, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "old").mkdir()
    for path in "old/run.json", "old/events.jsonl", "a.yaml", "gone.json":
        (tmp_path / path).touch()
    os.mkfifo("pipe")
    os.symlink("nowhere", "link")
    for path, why in ("pipe", "is no plain file or folder"), ("link", "is not there"):
        with raises(api.Invalid, f"'{path}' {why}"):
            pool.connect(files=[path])

    @api.remote
    class Reader:
        def files(self):
            return sorted(os.path.join(top, name) for top, _, all in os.walk(".") for name in all)

    with pool.connect(files=["old", "*.yaml"]):
        (tmp_path / "b.yaml").touch()
        assert Reader().files() == ["./a.yaml", "./b.yaml", "./old/events.jsonl", "./old/run.json"]
    with pool.connect(files=["o*"]):
        assert Reader().files() == []
    for files in ["gone.json"], ["*.yaml"]:
        with pool.connect(files=files):
            gone = next(tmp_path.glob(files[0]))
            gone.unlink()
            with raises(api.Invalid, f"'{gone.name}' is not there"):
                Reader()


def test_a_host_without_the_clients_python_says_so(monkeypatch):
    monkeypatch.setenv("COORD_ACTOR_PYTHON", "/no/python")
    with Pool(), raises(api.PeerLost, "exited with status 127: .*/no/python"):
        api.remote(dict)()


def test_the_evolution_example_solves_cartpole(coord, pool):
    script = ROOT / "examples" / "evolution" / "train.py"
    done = client(coord, script, pool.address, pool.token_file).wait(0)
    assert float(re.findall(r"mean return (\S+)", done.stdout)[-1]) >= 475


ACROSS = """
    import coord, numpy, os, sys, time
    import helper

    @coord.remote
    class Node:
        def where(self):
            return coord.self().host, os.stat(helper.__file__).st_ino

        def relay(self, other, array):
            return other.double(array) + 1

        def double(self, array):
            return 2 * array

        def hold(self):
            print("holding")
            while not os.path.exists(os.path.join(coord.self().run_dir, "go")):
                time.sleep(0.01)

    coord.connect(sys.argv[1], sys.argv[2])
    nodes = [start.wait() for start in [Node(wait=False) for _ in range(4)]]
    places = [node.where() for node in nodes]
    assert [host for host, _ in places] == list("bcbc") and len(set(places)) == 2, places
    array = numpy.arange(1 << 21)
    assert (nodes[0].relay(nodes[1], array) == 2 * array + 1).all()
    first, second = nodes[0].double(array, wait=False), nodes[0].hold(wait=False)
    assert first.wait()[-1] == 2 * array[-1]
    print("ready", flush=True)
    try:
        nodes[1].hold()
    except coord.PeerLost as problem:
        print(problem, flush=True)
    second.cancel()
    del nodes, first, second
    print("dropped", flush=True)
    time.sleep(600)
"""


@needs_root
@pytest.mark.parametrize("apart", [True, pytest.param(False, marks=pytest.mark.full)])
def test_actors_on_other_hosts_get_the_files_once_and_call_each_other(coord, network, apart):
    a, b, c, d = network.add(4)
    home = d if apart else a
    words = "--listen", f":{PORT}", "--token-file", network.token, "--cpus=0", "--run-dir=pool"
    head = coord.spawn("pool", *words, prefix=a.prefix)
    agents = []
    for host in b, c:
        agents.append(network.agent(host, "--cpus=2"))
        agents[-1].expect("joined")
    for name, source in {"main.py": textwrap.dedent(ACROSS), "helper.py": ""}.items():
        (home.disk / name).write_text(source)
    guest = client(coord, "main.py", f"{a.address}:{PORT}", network.token, prefix=home.prefix)
    guest.expect("ready")
    head.expect(r"^\[Node-2/0\] holding")
    assert len(list(b.temporary.glob("*/projects/*/helper.py"))) == 1
    agents[1].send(signal.SIGKILL)
    guest.expect("the actor Node-2/0 was lost with its host")
    guest.expect("dropped")
    status = "status", "--run-dir=pool"
    until(lambda: "2 of 2 CPUs free" in coord.command(*status, prefix=a.prefix).stdout)
    guest.send(signal.SIGKILL)
    until(lambda: not list(b.temporary.glob("*/projects/*")))
    assert (coord.folder / "pool" / "logs" / "Node-2.0.log").read_text() == "holding\n"


@needs_torch
@pytest.mark.full
def test_pytorch_tensors_and_modules_travel(coord, pool):
    source = """
        import coord, sys, torch

        @coord.remote
        class Holder:
            def echo(self, thing):
                return thing

        coord.connect(*sys.argv[1:])
        holder, model = Holder(), torch.nn.Linear(3, 2)
        kinds = [torch.ones(2, 3).T, torch.ones(2, dtype=torch.bfloat16), torch.tensor(1)]
        kinds += [torch.ones(2, dtype=torch.int16), torch.ones(0)]
        kinds += [torch.ones(2, requires_grad=True)]
        for sent, got in zip(kinds, holder.echo(kinds)):
            assert (got.dtype, got.requires_grad) == (sent.dtype, sent.requires_grad)
            assert torch.equal(sent, got)
        freed = torch.nn.Linear(3, 2)
        freed.weight.untyped_storage().resize_(0)
        odd = torch.ones(2, dtype=torch.int16)
        odd.untyped_storage().resize_(2)
        for sent in freed, odd:
            try:
                holder.echo(sent)
                sys.exit("a tensor without its storage was sent")
            except coord.Invalid as problem:
                assert "freed or resized" in str(problem)
        views = [torch.tensor([2j]).conj(), torch.tensor([2j]).conj().imag, torch.ones(1).expand(2)]
        assert [each.tolist() for each in holder.echo(views)] == [[-2j], [-2], [1, 1]]
        assert holder.echo(torch.empty(2, device="meta")).is_meta
        assert holder.echo(torch.eye(2).to_sparse()).is_sparse
        copy = holder.echo(model)
        assert type(copy.weight) is torch.nn.Parameter and torch.equal(copy.weight, model.weight)
    """
    lent = coord.folder / "lent"
    lent.mkdir()
    (lent / "cloudpickle").symlink_to(os.path.dirname(__import__("cloudpickle").__file__))
    env = {"PYTHONPATH": f"{ENV['PYTHONPATH']}:{lent}"}
    script = write_project(coord, {"main.py": source}) / "main.py"
    client(coord, script, pool.address, pool.token_file, python=TORCH_PYTHON, env=env).wait(0)


TESTS = """
    import coord, os, sys

    @coord.remote
    class Counter:
        def pid(self):
            return os.getpid()

    def test_it(coord_pool):
        counter = Counter()
        print(f"pid={counter.pid()} in {coord_pool.run_dir.parent}", flush=True)
        if "HANG" in os.environ:
            coord.sleep(600)
"""


@pytest.mark.parametrize("killed", [False, pytest.param(True, marks=pytest.mark.full)])
def test_the_fixture_leaves_nothing_behind(coord, killed):
    coord.write('pytest_plugins = ["coord.testing"]', "conftest.py")
    coord.write(TESTS, "test_counter.py")
    env = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"} | ({"HANG": "1"} if killed else {})
    run = client(coord, "-m", "pytest", "-s", env=env)
    ((pid, folder),) = run.expect(r"pid=(\d+) in (\S+)")
    if killed:
        run.send(signal.SIGKILL)
        until(lambda: not os.path.exists(folder))
    run.wait(None if killed else 0)
    assert ended(int(pid), 0) and not os.path.exists(folder)
    assert not any(folder.encode() in line for line in command_lines() if not killed)


def command_lines():
    for pid in filter(str.isdigit, os.listdir("/proc")):
        try:
            with open(f"/proc/{pid}/cmdline", "rb") as file:
                yield file.read()
        except OSError:
            continue


def test_a_wrong_call_of_the_testing_pool_is_refused(pool):
    with raises(api.Invalid, "--cpus takes a number"):
        pool.add_agent("many")
    with raises(api.Invalid, "has an agent 'agent1' already"):
        pool.add_agent(name="agent1")
    with raises(api.NotFound, "did you mean 'agent1'"):
        pool.remove_agent("agent")
    with raises(api.Timeout, "timed out with the pool at"):
        pool.wait_for(lambda status: False, timeout=0.01)
    with raises(api.Invalid, "did you mean 'first_come'"):
        Pool(policy="firstcome")
    assert pool.agents == ["agent1"]
