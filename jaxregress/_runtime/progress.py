"""A progress bar on standard error, for work that turns out to be long."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

PATIENCE_SECONDS = 2.0


def may_show(show: bool | None) -> bool:
    """Whether a bar was asked for, or else whether someone is there to see one."""
    if sys.stderr is None:  # a program without a console
        return False
    return (sys.stderr.isatty() or "ipykernel" in sys.modules) if show is None else show


@contextmanager
def progress_bar(label: str, total: int, show: bool | None) -> Iterator[Callable[[], None]]:
    """Yield a function to call after each unit of work.

    With `show=None` the bar appears only in a terminal or notebook, and only after two seconds.
    """
    watched = may_show(show)
    appears = time.monotonic() + (0.0 if show else PATIENCE_SECONDS)
    done = 0
    bar: Any = None
    with ExitStack() as stack:

        def advance() -> None:
            nonlocal done, bar
            done += 1
            if bar is None and watched and time.monotonic() >= appears:
                from rich.console import Console  # slow to import, and short work never needs it
                from rich.progress import Progress

                bar = stack.enter_context(
                    Progress(console=Console(stderr=True), transient=not show)
                )
                bar.add_task(label, total=total)
            if bar is not None:
                bar.update(bar.task_ids[0], completed=done)

        yield advance
        if bar is not None:  # work may stop early
            bar.update(bar.task_ids[0], completed=total)
