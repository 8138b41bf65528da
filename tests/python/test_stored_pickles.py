"""Pickles that an earlier release wrote still load, so the names in them must not change."""

import pickle

import coord
import pytest


def test_an_actors_error_loads():
    error = pickle.loads(
        b"ccoord._packing\n_blend\n((dVmessage\nVw/0: KeyError: 'lost'\nsVtraceback\nV\n"
        b"sVworker\nVw/0\nsVoriginal\ncexceptions\nKeyError\n(Vlost\ntRstR."
    )
    assert isinstance(error, coord.Remote) and isinstance(error, KeyError)
    assert (error.args, error.worker) == (("lost",), "w/0")


@pytest.mark.parametrize(
    ("module", "name"),
    [
        ("coord._actors", "_adopt_from"),
        ("coord._actors", "RemoteClass"),
        ("coord._objects", "_open_again"),
        ("coord", "Record"),
        ("coord", "Timeout"),
        ("coord", "Worker"),
    ],
)
def test_what_a_pickle_refers_to_is_found(module, name):
    assert pickle.loads(f"c{module}\n{name}\n.".encode()).__module__ == module
