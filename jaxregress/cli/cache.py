"""Keep compiled programs between commands."""

import os
from pathlib import Path

import platformdirs

MAX_BYTES = 500_000_000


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
