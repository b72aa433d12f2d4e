"""The array namespaces, and the ways in which rows are cut, padded and tiled."""

import math
import threading

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special
from threadpoolctl import threadpool_info

from jaxregress._runtime import padding, xp_jax
from jaxregress._runtime.arrays import Place, place
from jaxregress._runtime.threads import one_blas_thread
from jaxregress._runtime.tiling import Tiling, map_tiles
from jaxregress.core import EagerNamespace, Namespace, sizes, xp_numpy
from torch_compat import _xp as xp_torch

LIBRARIES = {
    "numpy": (xp_numpy, np.array),
    "jax": (xp_jax, jnp.array),
    "torch": (xp_torch, torch.tensor),
}
A = np.array([[4.0, 1.25], [1.25, 3.0]])
UPPER = np.linalg.cholesky(A).T

# Each operation: a call of it on the library's copy of A, and the right result.
OPERATIONS = {
    "add_diagonal": (lambda xp, a: xp.add_diagonal(a + 0, a[0]), A + np.diag(A[0])),
    "add_ratio": (lambda xp, a: xp.add_ratio(a, a, 2 * a), A + 0.5),
    "amax": (lambda xp, a: xp.amax(a, 0), [4, 3]),
    "clip": (lambda xp, a: xp.clip(xp.clip(a, 2.0, None), None, 3.5), [[3.5, 2], [2, 3]]),
    "concat": (lambda xp, a: xp.concat([a, a], axis=1), np.c_[A, A]),
    "cond": (lambda xp, a: xp.cond(a[0, 0] < 0, lambda: a, lambda: -a), -A),
    "epsilon": (lambda xp, a: math.log2(xp.epsilon(a)), -52),
    "exp": (lambda xp, a: xp.exp(a), math.e**A),
    "isfinite": (lambda xp, a: xp.isfinite(a * math.inf), 0 * A),
    "lgamma": (lambda xp, a: xp.lgamma(a), np.log(special.gamma(A))),
    "log": (lambda xp, a: xp.log(a), np.log(A)),
    "log1p": (lambda xp, a: xp.log1p(a), np.log(1 + A)),
    "maximum": (lambda xp, a: xp.maximum(a, a[1]), [[4, 3], [1.25, 3]]),
    "ones_like": (lambda xp, a: xp.ones_like(a), A / A),
    "pad_rows": (lambda xp, a: xp.pad_rows(a, 3), [*A, [0, 0]]),
    "positions": (lambda xp, a: xp.positions(a), [0, 1]),
    "round": (lambda xp, a: xp.round(a), [[4, 1], [1, 3]]),
    "scan": (
        lambda xp, a: xp.scan(lambda c, t: (c + a[t], (c,)), 0 * a[0], 2)[1][0],
        [[0, 0], A[0]],
    ),
    "silu": (lambda xp, a: xp.silu(a * -300), -300 * A * special.expit(-300 * A)),
    "squared_norm": (lambda xp, a: xp.squared_norm(a[None]), [(A**2).sum(1)]),
    "stack": (lambda xp, a: xp.stack([a[0], -a[0]], axis=1), np.c_[A[0], -A[0]]),
    "stop_gradient": (lambda xp, a: xp.stop_gradient(a), A),
    "tile": (lambda xp, a: xp.tile(a, (1, 2)), np.c_[A, A]),
    "where": (lambda xp, a: xp.where(a > 2, a, 0.0), np.diag([4, 3])),
    "while_loop": (lambda xp, a: xp.while_loop(lambda c: c[0, 0] < 9, lambda c: 2 * c, a), 4 * A),
    "with_row": (lambda xp, a: xp.with_row(a, xp.positions(a)[1], a[0]) + a, A + A[0]),
    "zeros_like": (lambda xp, a: xp.zeros_like(a), 0 * A),
}
EAGER_OPERATIONS = {
    "astype": (lambda xp, a: xp.astype(a, xp.positions(a).dtype), A // 1),
    "cholesky_or_none": (lambda xp, a: xp.cholesky_or_none(-a) or xp.cholesky_or_none(a), UPPER),
    "diag": (lambda xp, a: xp.diag(a[0]), np.eye(2) * A[0]),
    "divide_by_upper": (lambda xp, a: xp.divide_by_upper(a, xp.cholesky_or_none(a)), UPPER.T),
    "eye_like": (lambda xp, a: xp.eye_like(a, 3), np.eye(3)),
    "ones_matrix": (lambda xp, a: xp.ones_matrix(a, 3), np.ones((3, 2))),
    "triu": (lambda xp, a: xp.triu(a, 1), [[0, 1.25], [0, 0]]),
}


@pytest.mark.parametrize("library", LIBRARIES)
def test_each_namespace_meets_the_whole_contract(library):
    xp, array = LIBRARIES[library]
    contract = Namespace if library == "jax" else EagerNamespace
    operations = OPERATIONS | ({} if library == "jax" else EAGER_OPERATIONS)
    assert operations.keys() == {name for name in dir(contract) if not name.startswith("_")}
    with jax.enable_x64(True):
        for name, (call, expected) in operations.items():
            assert_allclose(np.asarray(call(xp, array(A))), expected, atol=1e-12, err_msg=name)


@given(st.integers(0, 5000), st.integers(1, 700))
def test_chunks_cover_each_row_once(rows, most):
    parts = [range(rows)[chunk] for chunk in sizes.chunks(rows, most)]
    assert [row for part in parts for row in part] == list(range(rows))
    assert max(map(len, parts)) <= most


@pytest.mark.parametrize(("per_doubling", "lengths", "waste"), [(1, 14, 2), (2, 22, 1.5)])
def test_padded_lengths_are_few_and_close(per_doubling, lengths, waste):
    rows = np.arange(100_000)
    padded = np.array([sizes.padded_length(n, per_doubling=per_doubling) for n in rows.tolist()])
    assert (padded >= rows).all()
    assert (padded[256:] < waste * rows[256:]).all()
    assert len(set(padded)) <= lengths + 1


@pytest.mark.parametrize(("rows", "most"), [(5, 8), (200, 64), (257, 100), (1000, 7)])
def test_tiles_give_what_one_call_gives(rows, most):
    x = jnp.arange(2.0 * rows).reshape(rows, 2)
    assert_array_equal(
        map_tiles(lambda a, b: (a.sum(1) + b,), x, x[:, 0], most=most)[0], x @ np.array([2, 1])
    )
    tiling = Tiling.of(rows, most)
    assert sum(int(tiling.fresh(tile).sum()) for tile in range(tiling.tiles)) == rows


@given(st.integers(0, 300))
def test_padding_stays_out_of_the_state_and_the_results(rows):
    def add_up(total, x, real):
        return total + jnp.where(jnp.arange(len(x)) < real, x + 1, 0).sum(), x + 1

    total, results = padding.scan_rows(add_up, 0, np.arange(rows), most=64)
    assert_array_equal(results, np.arange(rows) + 1)
    assert total == rows * (rows + 1) // 2


def test_places():
    assert place([np.ones(3), 2.0, None]) is Place.HOST
    assert place({"a": np.ones(3), "b": jnp.ones(3)}) in (Place.SMALL, Place.DEVICE)
    assert place(jnp.ones(5000)) in (Place.LARGE, Place.DEVICE)
    assert jax.jit(lambda x: int(place((1, x))))(1.0) == Place.TRACED


def test_overlapping_users_restore_blas_threads():
    def threads():
        return {info["num_threads"] for info in threadpool_info() if info["user_api"] == "blas"}

    entered, may_leave = threading.Event(), threading.Event()

    def second_user():
        with one_blas_thread():
            entered.set()
            may_leave.wait(10)

    before, other = threads(), threading.Thread(target=second_user)
    with one_blas_thread():
        other.start()
        entered.wait(10)
        assert 1 in threads() or not before
    may_leave.set()
    other.join()
    assert threads() == before
