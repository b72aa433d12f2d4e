"""Replace files without ever leaving half of one behind."""

import os
import secrets
import shutil
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

PathLike = str | os.PathLike[str]
_WRITE_BITS = 0o222


def check_writable(path: PathLike) -> Path:
    """Return the file that writing to `path` would replace: through a link, as opening it would."""
    target = Path(path).resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"cannot write {path}: there is no folder {target.parent}")
    if target.exists() and not target.is_file():
        raise OSError(f"cannot write {path}: it is not a regular file")
    if target.exists() and not (target.stat().st_mode & _WRITE_BITS and os.access(target, os.W_OK)):
        raise PermissionError(f"cannot write {path}: it is read-only")
    return target


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """Yield a scratch path which, if the block succeeds, atomically takes the place of `path`."""
    target = check_writable(path)
    scratch = target.with_name(f".{secrets.token_hex(8)}.partial")
    with _removed_afterwards(scratch):
        # Private from the start if the file it replaces is.
        scratch.touch(target.stat().st_mode & 0o777 | 0o600 if target.exists() else 0o666)
        yield scratch
        with scratch.open("rb+") as file:
            os.fsync(file.fileno())
        if not target.exists() or _took_over_the_rights(scratch, target):
            scratch.replace(target)
        else:  # another user's file stays theirs only if it is written in place
            shutil.copyfile(scratch, target)


def _took_over_the_rights(scratch: Path, target: Path) -> bool:
    """Give the scratch file the target's mode, owner and group, if this user may."""
    shutil.copymode(target, scratch)
    wanted, has = ((status.st_uid, status.st_gid) for status in (target.stat(), scratch.stat()))
    try:
        if wanted != has:
            os.chown(scratch, *wanted)
    except PermissionError:
        return False
    return True


@contextmanager
def _removed_afterwards(path: Path) -> Iterator[None]:
    """Remove a file when the block ends, or when SIGTERM would end the process without a word."""

    def terminate(number: int, frame: object) -> None:
        path.unlink(missing_ok=True)
        signal.signal(number, signal.SIG_DFL)
        signal.raise_signal(number)

    in_main_thread = threading.current_thread() is threading.main_thread()
    unhandled = in_main_thread and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
    if unhandled:
        signal.signal(signal.SIGTERM, terminate)
    try:
        yield
    finally:
        path.unlink(missing_ok=True)
        if unhandled:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
