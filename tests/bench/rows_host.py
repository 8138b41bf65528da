"""The primitives, among the processes of one host."""

from contenders import Row, coord_c, experiment, mpi, python, reported

BULK = 64 << 20
ATARI = 866_439 * 4


def barrier(workers, rounds):
    return [
        Row(
            f"barrier-{workers}",
            f"barrier, {workers} workers",
            {
                "coord": reported(coord_c("barrier", workers, rounds)),
                "MPI": reported(mpi("barrier", workers, rounds)),
            },
            {"MPI": 0.8},
        ),
        Row(
            f"barrier-lua-{workers}",
            f"barrier from Lua, {workers} workers",
            {
                "coord": reported(experiment("barrier", workers=workers, rounds=rounds)),
                "manager": reported(python("manager", "barrier", workers, 4000 // workers)),
                "MPI": reported(mpi("barrier", workers, rounds)),
            },
            {"manager": 0.05} | ({"MPI": 1} if workers == 16 else {}),
        ),
    ]


ROWS = [
    *barrier(2, 400_000),
    *barrier(4, 40_000),
    *barrier(16, 5_000),
    Row(
        "call",
        "RPC round trip",
        {
            "coord": reported(coord_c("call", 2, 200_000)),
            "MPI": reported(mpi("echo", 2, 200_000)),
            "manager": reported(python("manager", "call", 1, 5_000)),
        },
    ),
    Row(
        "call-tls",
        "RPC round trip over TLS",
        {
            "coord": reported(coord_c("call", 2, 10_000, transport="tls")),
            "manager": reported(python("manager", "call", 1, 5_000)),
        },
    ),
    Row(
        "bulk",
        "64 MiB through a buffer",
        {
            "coord": reported(coord_c("bulk", 2, 20, BULK)),
            "MPI": reported(mpi("bulk", 2, 20, BULK)),
        },
        {"MPI": 1 / 1.3},
    ),
    Row(
        "bulk-into",
        "the same, into the reader's own tensor",
        {
            "coord": reported(coord_c("bulk_into", 2, 20, BULK)),
            "MPI": reported(mpi("bulk", 2, 20, BULK)),
        },
    ),
    Row(
        "gossip",
        "gossip round, 866,439 floats, 4 learners",
        {
            "coord": reported(coord_c("gossip", 4, 200, ATARI)),
            "manager": reported(python("manager", "gossip", 4, 16, ATARI)),
        },
        {"manager": 0.1},
    ),
]
