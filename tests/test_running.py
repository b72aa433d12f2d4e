"""Signals, other users' files, damaged caches and containers."""

import os
import signal
import subprocess
import sys

import pytest
from joblib.externals.loky.backend import context

from jaxregress._runtime import threads
from jaxregress._runtime.files import replacing

posix = pytest.mark.skipif(os.name != "posix", reason="needs signals and owners")


def python(code, **environment):
    return subprocess.run(
        [sys.executable, "-c", code], env=os.environ | environment, capture_output=True, text=True
    )


def write(path, text):
    with replacing(path) as scratch:
        scratch.write_text(text)


@posix
def test_sigterm_while_writing_leaves_only_the_old_file(tmp_path):
    write(tmp_path / "model", "old")
    child = python(
        "import signal; from jaxregress._runtime.files import replacing\n"
        f"with replacing({str(tmp_path / 'model')!r}): signal.raise_signal(signal.SIGTERM)"
    )
    assert child.returncode == -signal.SIGTERM
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("model", "old")]


def test_a_read_only_file_is_refused(tmp_path):
    write(path := tmp_path / "model", "old")
    path.chmod(0o444)
    with pytest.raises(PermissionError, match="read-only"):
        write(path, "new")
    assert path.read_text() == "old"


@posix
@pytest.mark.parametrize("privileged", [True, False])
def test_another_users_file_stays_theirs(tmp_path, monkeypatch, privileged):
    def refuse(*_):
        raise PermissionError

    if os.getuid():
        pytest.skip("only root can make another user's file")
    write(path := tmp_path / "model", "old")
    os.chown(path, 1234, 1234)
    if not privileged:
        monkeypatch.setattr(os, "chown", refuse)
    write(path, "new")
    assert (path.read_text(), path.stat().st_uid, len(list(tmp_path.iterdir()))) == ("new", 1234, 1)


def test_a_truncated_cache_entry_heals(tmp_path):
    code = (
        "from jaxregress.cli import cache; cache.enable()\n"
        "import jax; jax.jit(jax.numpy.tanh)(1.0).block_until_ready()"
    )
    folder = tmp_path / "cache"
    python(code, JAXREGRESS_CACHE=str(folder))
    (entry,) = folder.glob("*tanh*-cache")
    entry.write_bytes(entry.read_bytes()[:20])
    assert "cache entry" not in python(code, JAXREGRESS_CACHE=str(folder)).stderr
    assert entry.stat().st_size > 100


def test_jobs_keep_to_a_containers_quota(monkeypatch):
    monkeypatch.setattr(os, "cpu_count", lambda: 64)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    monkeypatch.setattr(context, "_cpu_count_cgroup", lambda _: 2)
    assert threads.cores.__wrapped__() == 2
