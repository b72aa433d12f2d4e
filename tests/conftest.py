import os

import jax
import numpy as np
import pytest
from hypothesis import HealthCheck, settings

from jaxregress import cli
from jaxregress._runtime import startup

# For the workers, which share the cores: idle threads should sleep, and not spin.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=25,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture
def rng():
    return np.random.default_rng(2027)


@pytest.fixture
def compilations():
    """A list that grows by the function's name whenever JAX compiles one."""
    seen = []

    def listen(event, duration, **details):
        if event.endswith("backend_compile_duration"):
            seen.append(details.get("fun_name"))

    jax.monitoring.register_event_duration_secs_listener(listen)
    yield seen
    jax.monitoring.unregister_event_duration_listener(listen)


@pytest.fixture
def command(capsys, monkeypatch):
    """Run `jaxregress` in this process; return its output, or its error if `fails`.

    With `warns`, return both its output and what it said on standard error. Otherwise it may
    say only that some rows are unfamiliar, as a few of any sample are.
    """
    monkeypatch.setattr(cli.cache, "enable", lambda: None)

    def run(*arguments, fails=False, warns=False):
        try:
            status = cli.main(list(map(str, arguments)))
        except SystemExit as stop:
            status = stop.code
        printed = capsys.readouterr()
        assert fails in (None, bool(status)), printed.err
        if warns:
            return printed
        assert sum("are unfamiliar" not in line for line in printed.err.splitlines()) == fails
        return printed.err if fails else printed.out

    return run


@pytest.fixture
def in_numpy(monkeypatch):
    """Adapt estimators without JAX, which would compile for each of a test's few short streams."""
    monkeypatch.setattr(startup, "worth_starting", lambda seconds: False)
