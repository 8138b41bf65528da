"""Host files, the ssh launcher on a real sshd, and launchers of the user's own."""

import shutil
import signal
import subprocess

import pytest
from harness import COORD, ended
from hosts import needs_root, pids_in

SSHD = shutil.which("sshd") or shutil.which("sshd", path="/usr/sbin")
needs_sshd = pytest.mark.skipif(not SSHD, reason="there is no sshd: install openssh-server")

HOSTS = """
    return coord.experiment { main = function(run)
      local found = {}
      for i, host in ipairs(run:hosts()) do found[i] = host.name .. "=" .. host.cpus end
      return table.concat(found, " ")
    end }
"""


@pytest.fixture
def ssh(coord, network):
    """Three hosts, with an sshd on all but the first. Returns how to start coord on that one."""
    base = network.base
    for key in "host", "user":
        subprocess.run(
            ["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", base / key], check=True
        )
    (base / "known").write_text("* " + (base / "host.pub").read_text())
    (base / "client").write_text(f"IdentityFile {base}/user\nUserKnownHostsFile {base}/known\n")
    first, *others = network.add(3)
    for host in others:
        host.shell("mount -t tmpfs none /run; mkdir /run/sshd")
        settings = [
            f"ListenAddress={host.address}",
            f"AuthorizedKeysFile={base}/user.pub",
            f"SetEnv=TMPDIR={host.temporary}",
            "StrictModes=no",
            "PasswordAuthentication=no",
            "PidFile=none",
        ]
        words = SSHD, "-De", "-f", "/dev/null", "-h", base / "host", *(f"-o{s}" for s in settings)
        host.start(*words).expect("Server listening")
    return {"prefix": first.prefix, "env": {"COORD_SSH": f"ssh -F {base}/client"}}


@needs_root
@needs_sshd
class TestOverSsh:
    def test_a_host_file_brings_its_hosts_in_order_with_their_slots(self, coord, ssh):
        coord.write(
            "\ufeff# ours\r\nc slots=4\r\n\r\nlocalhost:3\r\nroot@b:1 # old\r\n".encode(), "h"
        )
        run = coord.run(HOSTS, "--hostfile", "h", **ssh)
        assert run.result == "c=4 localhost=3 b=1"
        assert len(run.stderr.splitlines()) == 1

    def test_exec_fills_the_slots_of_the_listed_hosts_only(self, coord, ssh):
        coord.write("b:1\nc:2\n", "h")
        words = "exec", "--hostfile=h", "-n", 3, "sh", "-c", "echo $(hostname) $MASTER_ADDR"
        assert sorted(coord.command(*words, **ssh).stdout.splitlines()) == [
            f"[rank/{rank}] {name} 10.77.0.2" for rank, name in enumerate("bcc")
        ]

    def test_the_token_is_in_no_command_and_a_kill_leaves_nothing(self, coord, network, ssh):
        coord.write("b\nc\n", "h")
        words = "exec", "--hostfile=h", "--token-file", network.token, "sh", "-c"
        run = coord.spawn(*words, "echo pid=$$; exec sleep 1000", **ssh)
        pids_in(run, 2)
        servers = [server.pid for host in network.hosts for server in host.servers]
        started = [pid for host in network.hosts for pid in host.processes() if pid not in servers]
        token = network.token.read_bytes().strip()
        for pid in started:
            for name in "cmdline", "environ":
                with open(f"/proc/{pid}/{name}", "rb") as file:
                    assert token not in file.read()
        run.send(signal.SIGKILL)
        assert all(ended(pid) for pid in started)

    def test_a_missing_remote_binary_is_named_with_the_remedy(self, coord, ssh):
        coord.write("b", "h")
        run = coord.run(HOSTS, "--hostfile=h", "--remote-coord=/it's $gone", status=1, **ssh)
        assert "could not start an agent on b: /it's $gone cannot be run there" in run.stderr
        assert "or give --remote-coord" in run.stderr

    def test_a_remote_binary_of_another_release_is_named(self, coord, network, ssh):
        version = coord.command("--version").stdout.split()[1].encode()
        other = network.base / "other coord"
        other.write_bytes(COORD.read_bytes().replace(version + b"\0", b"9" + version[1:] + b"\0"))
        other.chmod(0o755)
        coord.write("b", "h")
        run = coord.run(HOSTS, "--hostfile=h", "--remote-coord", other, status=1, **ssh)
        assert run.stderr.count("use the same release on every host") == 1
        assert "b has coord 9." in run.stderr

    def test_a_host_that_refuses_ssh_ends_the_run_and_the_other_agents(self, coord, network, ssh):
        network.add(1)
        coord.write("b\nd\n", "h")
        run = coord.run(HOSTS, "--hostfile=h", status=1, **ssh)
        assert "could not start an agent on d: ssh exited with status 255" in run.stderr
        assert "Connection refused" in run.stderr
        b = network.hosts[1]
        assert all(ended(pid) for pid in b.processes() if pid != b.servers[0].pid)


def launch_here(coord, hostfile, launcher="return function(_, agent) return agent end", **options):
    """Every host is this machine, which is also all that the run listens on."""
    coord.write(hostfile, "h")
    words = "--launcher", coord.write(launcher, "mine.lua"), "--hostfile=h", "--name=here"
    return coord.run(HOSTS, *words, "--listen=127.0.0.1:0", **options)


def test_a_users_launcher_is_given_each_host_and_the_agents_command(coord):
    launcher = """
        return function(host, agent)
          return { "sh", "-c", 'echo "$0" >> seen; exec "$@"', host.name, table.unpack(agent) }
        end
    """
    run = launch_here(coord, "127.0.0.3:1\n127.0.0.2:2", launcher)
    assert run.result == "127.0.0.3=1 127.0.0.2=2 here=0"
    assert sorted((coord.folder / "seen").read_text().split()) == ["127.0.0.2", "127.0.0.3"]


def test_seventy_hosts_form_a_run_in_the_order_of_their_file(coord):
    names = [f"127.0.0.{number}" for number in range(71, 1, -1)]
    run = launch_here(coord, "\n".join(f"{name}:1" for name in names))
    assert run.result.split() == [*(f"{name}=1" for name in names), "here=0"]


@pytest.mark.parametrize(
    "text",
    [
        "127.0.0.2:3",
        "  127.0.0.2\tslots = 3  max_slots=8 ",
        "127.0.0.2\r127.0.0.2\r127.0.0.2",
        "127.0.0.2 slots=2\n\n#127.0.0.3\n127.0.0.2",
        "127.0.0.2 slots=3\r\n".encode("utf-16"),
    ],
)
def test_host_files_are_read_as_people_write_them(coord, text):
    saved = text if isinstance(text, bytes) else text.encode()
    assert launch_here(coord, saved).result == "127.0.0.2=3 here=0"


@pytest.mark.parametrize(
    "text, complaint",
    [
        ("# none\n", "h names no host"),
        ("\n127.0.0.2:four", "h:2: 'four' is not a number of slots"),
        ("127.0.0.2 slot=4", "h:1: 'slot=4' is not understood; write NAME, NAME slots=4 or NAME:4"),
        ("127.0.0.2:2 slots=4", "'slots=4' is not understood"),
        ("-oProxyCommand=x", "'-oProxyCommand=x' is not a host's name"),
        ("127.0.0.2;x", "is not a host's name"),
    ],
)
def test_a_malformed_host_file_is_refused_with_its_line(coord, text, complaint):
    run = launch_here(coord, text.encode(), status=2)
    assert complaint in run.stderr and not run.run_dir.exists()


@pytest.mark.parametrize(
    "launcher, status, complaint",
    [
        ("return {}", 2, "must return a function(host, agent)"),
        ("return function(", 2, "mine.lua:1:"),
        ("return function() error 'no quota' end", 1, "mine.lua:1: no quota"),
        ("return function() return 'ssh x' end", 1, "must be a list of words"),
        ("return function() return { 'no-such-tool' } end", 1, "no-such-tool: No such file"),
        ("return function() return { 'true' } end", 1, "true exited with status 0"),
    ],
)
def test_a_faulty_launcher_is_named(coord, launcher, status, complaint):
    assert complaint in launch_here(coord, "127.0.0.2", launcher, status=status).stderr
