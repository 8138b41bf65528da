"""The peers' side of the rows between two hosts.

across.py serve ADDRESS BYTES                                a manager's server
across.py manager|redis WORK ADDRESS ROUNDS BYTES FOLDER RANK   a client; rank 1 reports
"""

import socket
import ssl
import sys
import threading
from multiprocessing.managers import BarrierProxy, BaseManager, ListProxy

from timing import measure


def manager_at(address, size):
    host, port = address.split(":")
    barrier, values = threading.Barrier(2), [bytes(size)]
    BaseManager.register("barrier", lambda: barrier, BarrierProxy)
    BaseManager.register("values", lambda: values, ListProxy)
    return BaseManager((host, int(port)), b"benchmark")


def serve(address, size):
    server = manager_at(address, int(size)).get_server()
    print("ready", flush=True)
    server.serve_forever()


def manager(work, address, rounds, size, folder, rank):
    client = manager_at(address, 0)
    client.connect()
    if work == "barrier":
        return measure(client.barrier().wait, int(rounds), rank == "1")
    values = client.values()

    def round_():
        assert len(values[0]) == int(size)

    return measure(round_, int(rounds), True)


def redis(work, address, rounds, size, folder, rank):
    """A barrier of two in one write: each pushes to the other's list, and pops from its own."""
    context = ssl.create_default_context(cafile=f"{folder}/certificate")
    link = context.wrap_socket(
        socket.create_connection(address.split(":")), server_hostname="redis"
    )
    link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    request = f"LPUSH {1 - int(rank)} x\r\nBLPOP {rank} 0\r\n".encode()

    def round_():
        link.sendall(request)
        reply = b""
        while not reply.endswith(b"x\r\n"):
            piece = link.recv(256)
            assert piece
            reply += piece

    measure(round_, int(rounds), rank == "1")


if __name__ == "__main__":
    {"serve": serve, "manager": manager, "redis": redis}[sys.argv[1]](*sys.argv[2:])
