"""The `jaxregress` command. Each subcommand's module is imported only when it runs."""

import gc
import importlib
import os
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType

from jaxregress.cli import arguments, cache

_COMPILING = "compare", "fit"  # the other commands start without JAX

# Exit statuses, as a shell reports the signals.
_INTERRUPTED = 130
_BROKEN_PIPE = 141


def _load(command: str) -> ModuleType:
    # Imports make no garbage, and searching them for it would take a tenth of a small job's time.
    gc.disable()
    try:
        if command in _COMPILING:
            cache.enable()
        return importlib.import_module(f"jaxregress.cli.{command}")
    finally:
        gc.freeze()
        gc.enable()


def _prepare_streams() -> None:
    """A program without a console has no streams, and a redirected one may lack some letters."""
    for name in ("stdout", "stderr"):
        stream = getattr(sys, name)
        if stream is None:
            setattr(sys, name, Path(os.devnull).open("w", encoding="utf-8"))  # noqa: SIM115
        elif hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="backslashreplace")


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status."""
    _prepare_streams()
    options = arguments.parser().parse_args(argv)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings(
                "ignore", ".* cannot confirm"
            )  # commands that take --coverage say so
            _load(options.command).run(options)
        sys.stdout.flush()
    except BrokenPipeError:  # the reader has seen enough; keep Python from flushing again
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _BROKEN_PIPE
    except (ValueError, OSError) as error:
        message = str(error)
        if isinstance(error, OSError) and error.filename:
            message = f"{error.filename}: {error.strerror}"
        print("jaxregress: error:", *message.splitlines(), file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return _INTERRUPTED
    return 0
