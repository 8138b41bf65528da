"""Collectives, sends and weight sync, among the processes of one host."""

from contenders import Row, coord_c, mpi, reported

KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30


def against_mpi(name: str, title: str, work: tuple[str, int, int, int], target: float) -> Row:
    contenders = {"coord": reported(coord_c(*work, name="teams")), "MPI": reported(mpi(*work))}
    return Row(name, title, contenders, {"MPI": target})


def allreduce(ranks: int, label: str, size: int, rounds: int, target: float) -> Row:
    name = f"allreduce-{ranks}-{label.replace(' ', '').lower()}"
    title = f"f32 allreduce, {label}, {ranks} ranks"
    return against_mpi(name, title, ("allreduce", ranks, rounds, size), target)


ROWS = [
    allreduce(2, "4 KiB", 4 * KIB, 100_000, 0.8),
    allreduce(2, "1 MiB", MIB, 1_000, 0.8),
    allreduce(2, "64 MiB", 64 * MIB, 8, 0.5),
    allreduce(4, "4 KiB", 4 * KIB, 10_000, 0.8),
    allreduce(4, "1 MiB", MIB, 300, 0.8),
    allreduce(4, "64 MiB", 64 * MIB, 4, 0.5),
    against_mpi("send-echo", "send and recv, round trip", ("echo", 2, 400_000, 64), 1),
    against_mpi("send-bulk", "send and recv, 64 MiB one way", ("bulk", 2, 20, 64 * MIB), 1 / 1.3),
]
