"""Set JAX up for a command: compiled programs are kept for the next one."""

import os
import re
import warnings
from pathlib import Path
from typing import Any

import platformdirs

from jaxregress._runtime import startup

MAX_BYTES = 500_000_000
_UNREADABLE = r"Error reading persistent compilation cache entry for '([\w.-]+)'"


def start_on_cpu() -> None:
    """Let the model use JAX from here on, for a job that is long enough to repay its start."""
    os.environ.setdefault("JAX_PLATFORMS", "cpu")
    enable()
    startup.note_jax_started()


def enable() -> None:
    """Turn JAX's cache on, if its folder is private: whoever can write there can run code."""
    folder = Path(os.environ.get("JAXREGRESS_CACHE") or platformdirs.user_cache_dir("jaxregress"))
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        status = folder.stat()
    except OSError:
        return
    if os.name == "posix" and (status.st_uid != os.getuid() or status.st_mode & 0o022):
        return

    import jax

    jax.config.update("jax_compilation_cache_dir", str(folder))
    jax.config.update("jax_compilation_cache_max_size", MAX_BYTES)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    _heal(folder)


def _heal(folder: Path) -> None:
    """JAX warns of a damaged entry, but never replaces it. Remove it, and JAX writes it anew."""
    show = warnings.showwarning

    def remove_or_show(message: Any, *details: Any, **named: Any) -> None:
        if not (damaged := re.match(_UNREADABLE, str(message))):
            return show(message, *details, **named)
        for entry in folder.glob(f"{damaged[1]}-*"):
            entry.unlink(missing_ok=True)
        return None

    warnings.filterwarnings("always", _UNREADABLE)
    warnings.showwarning = remove_or_show
