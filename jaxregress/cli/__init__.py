"""The `jaxregress` command. Each subcommand's module is imported only when it runs."""

import importlib
import os
import sys
from collections.abc import Sequence

from jaxregress.cli import arguments, cache


def main(argv: Sequence[str] | None = None) -> int:
    options = arguments.parser().parse_args(argv)
    try:
        cache.enable()
        importlib.import_module(f"jaxregress.cli.{options.command}").run(options)
        sys.stdout.flush()
    except BrokenPipeError:  # the reader has seen enough; keep Python from flushing again
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (ValueError, OSError) as error:
        message = str(error)
        if isinstance(error, OSError) and error.filename:
            message = f"{error.filename}: {error.strerror}"
        print("jaxregress: error:", *message.splitlines(), file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0
