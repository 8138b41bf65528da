"""Who gets in: the user's own processes on the host, and holders of the token."""

import os
import shutil
import socket
import stat
import subprocess
import tempfile
from pathlib import Path

import pytest
from harness import COORD, PATIENCE, Coord, Process, program
from live_run import LiveRun

TOKEN = "0123456789abcdef" * 4
EMPTY = "\nreturn coord.experiment { groups = { g = { run = function() return 7 end } } }"


def attach(*words):
    return Process([program("attach"), *words]).wait().stdout


def test_every_listener_is_a_unix_socket_or_on_loopback(coord, transport):
    live = LiveRun(coord, "--transport", transport)
    kind = "@" if transport == "auto" else "127.0.0.1:"
    assert live.addresses and all(address.startswith(kind) for address in live.addresses)


def test_a_client_needs_the_runs_token(coord):
    live = LiveRun(coord, "--transport", "tls")
    assert attach(live.address).startswith("denied: ")
    assert "do not hold the same token" in attach(live.address, coord.write(TOKEN, "wrong"))
    assert attach(live.address, live.token_file).startswith("attached as guest/")
    live.finish()


def test_a_server_without_the_token_is_refused_and_told_nothing(coord):
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.settimeout(PATIENCE)
        address = f"127.0.0.1:{server.getsockname()[1]}"
        client = Process([program("attach"), address, coord.write(TOKEN, "token")])
        with server.accept()[0] as link:
            words = [program("tls_peer"), "pretend"]
            assert subprocess.check_output(words, stdin=link, timeout=PATIENCE) == b""
    assert client.wait(1).stdout.startswith("denied: ")


@pytest.mark.parametrize("words", [[], ["--token-file", "token"]])
def test_the_token_is_in_no_command_line_environment_or_log(coord, words):
    live = LiveRun(coord, "--transport", "tls", "--verbose", *words)
    token = Path(live.token_file).read_bytes()
    assert len(token) == 64
    files = [Path(f"/proc/{pid}/{name}") for pid in live.pids for name in ("cmdline", "environ")]
    texts = [path.read_bytes() for path in [*files, live.run.run_dir / "live.json"]]
    live.finish()
    texts += [path.read_bytes() for path in live.run.run_dir.rglob("*") if path.is_file()]
    assert not any(token in text for text in [*texts, live.run.stderr.encode()])


def test_a_token_file_is_made_once_and_for_its_owner_alone(coord):
    words = ["--transport", "tls", "--token-file", "keys/token"]
    (coord.folder / "keys").mkdir()
    for run in [coord.start(EMPTY, *words, umask=0) for _ in range(4)]:
        run.wait(0)
    (made,) = (coord.folder / "keys").iterdir()
    token = made.read_text()
    assert stat.S_IMODE(made.stat().st_mode) == 0o600
    assert Path(LiveRun(coord, *words).token_file).read_text() + "\n" == token == made.read_text()


def test_a_token_is_the_same_however_its_file_was_saved(coord):
    live = LiveRun(coord, "--transport", "tls", "--token-file", coord.write(TOKEN, "token"))
    for encoding in ("utf-8", "utf-16-le", "utf-16-be"):
        saved = coord.write(f"\ufeff\r\n {TOKEN}\t\r\n\r\n".encode(encoding), "saved")
        assert attach(live.address, saved).startswith("attached"), encoding


@pytest.mark.parametrize("text", ["", "\n", "secret", "x" * 5000])
def test_a_file_that_holds_no_token_is_refused_and_kept(coord, text):
    path = coord.write(text.encode(), "token")
    run = coord.run(EMPTY, "--token-file", "token", status=2)
    assert "token does not hold a token" in run.stderr and path.read_text() == text
    assert not run.run_dir.exists()


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as a second user")
def test_another_user_cannot_attach_and_can_start_runs_of_their_own(transport):
    with tempfile.TemporaryDirectory() as name:
        ours = Coord(Path(name))
        ours.folder.chmod(0o777)
        for binary in (COORD, program("attach")):
            shutil.copy(binary, name)

        def theirs(binary, *words):
            options = {"user": 65534, "group": 65534, "extra_groups": [], "cwd": name}
            return Process([f"{name}/{binary}", *words], **options).wait()

        try:
            live = LiveRun(ours, "--transport", transport, umask=0o022)
            for words in ([], [live.token_file]):
                refused = theirs("attach", live.address, *words)
                assert refused.status == 1 and "denied" in refused.stdout
            refused = theirs("coord", "stop", "--run-dir", live.run.run_dir)
            assert refused.status == 1 and "another user" in refused.stderr
            ours.write('local coord = require "coord"' + EMPTY, "theirs.lua").chmod(0o644)
            assert theirs("coord", "run", "theirs.lua", "--transport", transport).status == 0
            live.finish()
        finally:
            ours.close()
