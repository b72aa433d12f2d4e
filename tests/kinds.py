"""One small net, written in all four ways. Each takes its weights from the same Linen variables."""

from functools import cache

import flax.linen as nn
import jax
import jax.numpy as jnp
import pytest

KINDS = ["linen", "nnx", "equinox", "pair"]


def library(name):
    """Not every version of JAX can import them."""
    return pytest.importorskip(name, exc_type=ImportError)


class LinenNet(nn.Module):
    width: int = 8
    gain: float = 1.0

    @nn.compact
    def __call__(self, x):
        hidden = jnp.tanh(nn.Dense(self.width)(x))
        out = self.gain * nn.Dense(2)(hidden)
        return out[:, :1], out[:, 1:]


def weights(key, width=8):
    first, last = LinenNet(width).init(key, jnp.ones((1, 1)))["params"].values()
    return first["kernel"], first["bias"], last["kernel"], last["bias"]


def forward(params, x):
    a, b, c, d = params
    out = jnp.tanh(x @ a + b) @ c + d
    return out[:, :1], out[:, 1:]


def built(kind, key, width=8):
    """The model, as `train` takes it. Linen and the pair start the same way from `train`'s key."""
    if kind == "nnx":
        return nnx_net()(key, width)
    if kind == "equinox":
        return equinox_net()(weights(key, width))
    return LinenNet(width) if kind == "linen" else (initial, forward)


def initial(key, x, width=8):
    return weights(key, width)


@cache
def nnx_net():
    nnx = library("flax.nnx")

    class Net(nnx.Module):
        def __init__(self, key, width):
            self.a, self.b, self.c, self.d = map(nnx.Param, weights(key, width))

        def __call__(self, x):
            return forward([each[...] for each in (self.a, self.b, self.c, self.d)], x)

    return Net


@cache
def equinox_net():
    class Net(library("equinox").Module):
        params: tuple

        def __call__(self, x):
            return forward(self.params, x)

    return Net


def with_modes(kind, key):
    """A net with batch normalisation of its inputs, and dropout."""
    if kind == "linen":

        class Net(nn.Module):
            @nn.compact
            def __call__(self, x, train):
                x = nn.Dropout(0.5, deterministic=not train)(
                    nn.BatchNorm(not train, momentum=0.5)(x)
                )
                return nn.Dense(1)(x), jnp.zeros(1)

        return Net()
    if kind == "equinox":
        eqx = library("equinox")

        class Net(eqx.Module):
            norm: eqx.nn.BatchNorm
            drop: eqx.nn.Dropout
            out: eqx.nn.Linear

            def __call__(self, x, state, key):
                x, state = jax.vmap(self.norm, (0, None), (0, None), axis_name="rows")(x, state)
                return (jax.vmap(self.out)(self.drop(x, key=key)), jnp.zeros(1)), state

        norm = eqx.nn.BatchNorm(4, "rows", momentum=0.5, mode="ema")
        return Net(norm, eqx.nn.Dropout(0.5), eqx.nn.Linear(4, 1, key=key))
    nnx = library("flax.nnx")

    class Net(nnx.Module):
        def __init__(self, rngs):
            self.norm = nnx.BatchNorm(4, momentum=0.5, rngs=rngs)
            self.drop = nnx.Dropout(0.5, rngs=rngs)
            self.out = nnx.Linear(4, 1, rngs=rngs)

        def __call__(self, x, train=False):
            x = self.drop(self.norm(x, use_running_average=not train if kind == "bridge" else None))
            return self.out(x), jnp.zeros(1)

    return nnx.bridge.to_linen(Net) if kind == "bridge" else Net(nnx.Rngs(key))
