"""A malformed or oversized frame closes its link and nothing else.

The frames and rings here are built from docs/formats.md, and not by the engine's code.
"""

import fcntl
import mmap
import os
import random
import socket
import struct
import subprocess

import pytest
from harness import PATIENCE, program
from live_run import LiveRun, await_close, dial

ID, RESUME_KIND, NAME_SIZE, VALUE_SIZE, LOCATOR = 2, 7, 8, 9, 12
HELLO_TO_RESUME, HELLO_TO_BYE, KNOWN, NEW = 6, 9, 0, 1
RING_HEAD, RING_BYTES = 256, 1 << 16
VERSION = 8


def frame(kind, fields=None, body=b"", version=VERSION, status=0, size=None, mask=None):
    fields = dict(sorted((fields or {}).items()))
    rest = struct.pack(f"<{len(fields)}Q", *fields.values()) + body
    mask = sum(1 << bit for bit in fields) if mask is None else mask
    head = struct.pack("<IHBBBBHI", size or 16 + len(rest), version, kind, status, 0, 0, mask, 0)
    return head + rest


FOREIGN = frame(0, version=VERSION + 1)
MALFORMED = {
    "too short": frame(0, size=8),
    "uneven": frame(0, size=20, body=bytes(8)),
    "oversized": frame(0, size=32776),
    "huge": frame(0, size=0xFFFFFFF8),
    "unknown type": frame(250),
    "unknown status": frame(0, status=200),
    "unknown field": frame(0, mask=1 << 15, body=bytes(8)),
    "missing fields": frame(0, mask=0x7FFF),
    "name too long": frame(0, {NAME_SIZE: 4104}, bytes(4104)),
    "name past the end": frame(0, {NAME_SIZE: 64}),
    "value past the end": frame(0, {VALUE_SIZE: 4096}),
    "oversized value": frame(0, {VALUE_SIZE: 2**45 + 1, LOCATOR: 1}),
    "huge value": frame(0, {VALUE_SIZE: 2**64 - 1, LOCATOR: 1}),
    "bytes left over": frame(0, body=bytes(8)),
    "another version": FOREIGN,
}


def over_rings(address, frames, seal=True, size=2 * (RING_HEAD + RING_BYTES)):
    """Sends frames, waits for the link to close, and returns the other side's ring."""
    with open(os.memfd_create("rings", os.MFD_ALLOW_SEALING), "r+b") as file, dial(address) as link:
        file.truncate(size)
        if seal:
            fcntl.fcntl(file, fcntl.F_ADD_SEALS, fcntl.F_SEAL_SHRINK)
        with mmap.mmap(file.fileno(), size) as rings:
            rings.seek(RING_HEAD)
            for each in frames:
                rings.write(each + bytes(-len(each) % 64))
            socket.send_fds(link, [b"d"], [file.fileno()])
            await_close(link)
            return rings[2 * RING_HEAD + RING_BYTES :]


def exchange(live, address, frames):
    """Sends frames, waits for the link to close, and returns what came back."""
    if address.startswith("@"):
        return over_rings(address, frames)
    words = [
        program("tls_peer"),
        "send",
        live.token_file,
        live.coord.write(b"".join(frames), "sent"),
    ]
    with dial(address) as link:
        return subprocess.check_output(words, stdin=link, timeout=PATIENCE)


def hello_of(live):
    """A hello, of the type with which the run answers a peer of another version."""
    version, kind = struct.unpack_from("<HB", exchange(live, live.address, [FOREIGN]), 4)
    assert version == VERSION
    return frame(kind)


def types_in(frames):
    while size := int.from_bytes(frames[:4], "little"):
        yield frames[6]
        frames = frames[size:]


def resume(hello, channel, kind=NEW):
    """What a connection over TLS begins with."""
    return frame(hello[6] + HELLO_TO_RESUME, {ID: channel, RESUME_KIND: kind})


def test_a_malformed_frame_closes_that_link_alone(coord, transport):
    live = LiveRun(coord, "--transport", transport)
    assert len(live.addresses) == 4
    for address in live.addresses:
        for each in MALFORMED.values():
            exchange(live, address, [each])
    hello = hello_of(live)
    for number, (name, each) in enumerate(MALFORMED.items()):
        first = [resume(hello, number + 1)] * (transport == "tls")
        assert hello[6] in types_in(exchange(live, live.address, [*first, hello, each])), name
    live.finish()


def test_every_listener_tells_a_peer_of_another_version_its_own(coord, transport):
    live = LiveRun(coord, "--transport", transport)
    for address in live.addresses:
        assert struct.unpack_from("<H", exchange(live, address, [FOREIGN]), 4) == (VERSION,)
    live.finish()


def test_a_connection_for_a_channel_that_has_ended_or_never_was_is_refused(coord):
    live = LiveRun(coord, "--transport", "tls")
    hello = hello_of(live)
    ended = [resume(hello, 7), hello, MALFORMED["too short"]]
    assert hello[6] in types_in(exchange(live, live.address, ended))
    for first in resume(hello, 7), resume(hello, 7, KNOWN), resume(hello, 8, KNOWN):
        answer = exchange(live, live.address, [first, hello])
        assert list(types_in(answer)) == [hello[6] + HELLO_TO_BYE]
    live.finish()


def test_a_link_must_begin_with_a_hello(coord, transport):
    live = LiveRun(coord, "--transport", transport)
    for address in live.addresses:
        assert not any(exchange(live, address, [frame(1)]))
    live.finish()


def test_bytes_that_are_no_link_at_all_are_turned_away(coord, transport):
    live = LiveRun(coord, "--transport", transport)
    silent = [dial(address) for address in live.addresses]
    for address in live.addresses:
        for noise in [b"GET / HTTP/1.1\r\n\r\n", hello_of(live), random.Random(1).randbytes(20000)]:
            with dial(address) as link:
                link.sendall(noise)
                await_close(link)
    live.finish()
    for link in silent:
        link.close()


@pytest.mark.parametrize("wrong", [{"seal": False}, {"size": 4096}])
def test_memory_that_is_not_a_pair_of_rings_is_turned_away(coord, wrong):
    live = LiveRun(coord)
    for address in live.addresses:
        assert not any(over_rings(address, [hello_of(live)], **wrong))
    live.finish()
