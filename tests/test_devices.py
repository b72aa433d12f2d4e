"""One device, four devices and two processes agree; a killed sweep resumes."""

import ipaddress
import math
import re
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import jax
import numpy as np
import optax
import pytest
from oracles import fan

from jaxregress import HeteroscedasticMLP, sweep
from jaxregress._runtime import devices

JOBS = Path(__file__).with_name("device_jobs.py")
X, Y, _ = fan(300)


@contextmanager
def started(*arguments):
    with subprocess.Popen([sys.executable, *map(str, arguments)], cwd=JOBS.parent) as child:
        try:
            yield child
        finally:
            child.kill()


def results(folder, *commands):
    outs = [folder / f"{i}.npz" for i in range(len(commands))]
    with ExitStack() as stack:
        children = [
            stack.enter_context(started(JOBS, out, *command))
            for out, command in zip(outs, commands, strict=True)
        ]
        assert [child.wait(240) for child in children] == [0] * len(children)
    return [dict(np.load(out)) for out in outs]


@pytest.fixture(scope="module")
def alone(tmp_path_factory):
    return results(tmp_path_factory.mktemp("alone"), [1])[0]


def assert_agrees(result, alone):
    for name in alone.keys() - {"head_program", "train_program"}:
        np.testing.assert_allclose(result[name], alone[name], rtol=1e-4, atol=1e-4, err_msg=name)
    np.testing.assert_allclose(result["train_loss"], result["sweep_loss"][0, 0, 3], rtol=1e-4)
    assert "all-reduce" in str(result["train_program"])
    exchanges = re.findall(r"= (.*) (?:all-\w+|collective-\w+)\(", str(result["head_program"]))
    shapes = re.findall(r"\[([\d,]+)\]", " ".join(exchanges))
    assert 0 < max(math.prod(map(int, shape.split(","))) for shape in shapes) <= 4 * 5 * 5


@pytest.mark.slow
def test_four_devices(alone, tmp_path):
    assert_agrees(results(tmp_path, [4])[0], alone)


@pytest.mark.slow
def test_two_processes(alone, tmp_path):
    try:
        local = ipaddress.ip_address(socket.gethostbyname(socket.gethostname())).is_loopback
    except OSError:
        local = False
    if not local:
        pytest.skip("gloo binds to this host's name, which is not a loopback address")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    for result in results(tmp_path, [1, port, 0], [1, port, 1]):
        assert_agrees(result, alone)


@pytest.mark.parametrize("reported", [True, False])
def test_accelerator_chunks_fit_the_memory(monkeypatch, reported):
    """The `vmap` path, with a made-up memory limit that holds only a few jobs."""
    widths, sharded = [], devices._sharded

    class Spy:
        def __init__(self, *arguments):
            self.function = sharded(*arguments)

        def lower(self, shared, chunk):
            widths.append(len(chunk))
            return self.function.lower(shared, chunk)

    monkeypatch.setattr(devices, "capacity", lambda mesh: (1024, 3e6))
    monkeypatch.setattr(devices, "_sharded", Spy)
    if not reported:
        monkeypatch.setattr(jax.stages.Compiled, "memory_analysis", lambda self: None)
    mesh, inputs = devices.flat_mesh(jax.devices()[:1]), list(np.float32(range(23)))
    outputs = list(devices._on_mesh(lambda ones, k: k * ones, np.ones(100_000, "f4"), inputs, mesh))
    assert [output[-1] for output in outputs] == inputs
    assert widths[0] == 23
    assert 1 < widths[-1] * 400_000 <= 3e6


def long_sweep(folder, y=Y, **changes):
    options = {"seeds": range(24), "epochs": 1000, "validation": (X, Y), "folder": folder}
    return sweep(HeteroscedasticMLP((16,)), X, y, **options | changes)


@pytest.mark.slow
def test_a_killed_sweep_resumes(tmp_path):
    def finished():
        return {path: path.stat().st_mtime_ns for path in tmp_path.glob("run-*")}

    with started("-c", f"import test_devices; test_devices.long_sweep({str(tmp_path)!r})"):
        deadline = time.monotonic() + 120
        while len(finished()) < 3 and time.monotonic() < deadline:
            time.sleep(0.005)
    before = finished()
    assert 3 <= len(before) < 24
    resumed, whole = long_sweep(tmp_path), long_sweep(None)
    jax.tree.map(
        np.testing.assert_array_equal, (resumed.runs, resumed.metrics), (whole.runs, whole.metrics)
    )
    assert before.items() < finished().items()


@pytest.mark.parametrize("change", [{"y": Y + 1e-3}, {"epochs": 3}, {"optimizer": optax.sgd}])
def test_a_folder_belongs_to_one_sweep(tmp_path, change):
    settings = {"seeds": [0], "epochs": 2}
    long_sweep(tmp_path, **settings)
    with pytest.raises(ValueError, match="other data or settings"):
        long_sweep(tmp_path, **settings | change)
