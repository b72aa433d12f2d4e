"""Reports on standard output, and the files that commands write."""

import json
import math
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jaxregress._runtime.files import check_writable, replacing

if TYPE_CHECKING:
    from jaxregress.cli.datasets import Dataset

_PICTURES = (".png", ".svg", ".pdf", ".jpg")
_NAMED_COLUMNS = 5  # in a warning of one line


def check_output(path: Path | None, *inputs: Path | None) -> None:
    """Before any work: refuse a path that cannot be written, or that names an input."""
    if path is not None:
        check_writable(path)
        if path.exists() and any(
            other and other.exists() and path.samefile(other) for other in inputs
        ):
            raise ValueError(f"{path} is an input of this command; write to another file")


def check_plot(path: Path | None, *inputs: Path | None) -> None:
    check_output(path, *inputs)
    if path is not None and path.suffix.lower() not in _PICTURES:
        raise ValueError(f"cannot tell the format of {path}: end it in .png, .svg or .pdf")


@contextmanager
def figure(path: Path, width: float, height: float) -> Iterator[Any]:
    """Yield a matplotlib figure, and save it when the block ends."""
    from matplotlib.figure import Figure

    drawing = Figure((width, height), dpi=110, layout="constrained")
    yield drawing
    with replacing(path) as scratch:
        drawing.savefig(scratch, format=path.suffix[1:].lower())


def locked(path: Path) -> Any:
    """A lock for changing a model file; other commands wait their turn."""
    from filelock import FileLock

    target = path.resolve()
    return FileLock(target.with_name(f".{target.name}.lock"))


def print_json(report: dict[str, Any]) -> None:
    def plain(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: plain(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [plain(item) for item in value]
        return None if isinstance(value, float) and not math.isfinite(value) else value

    print(json.dumps(plain(report), indent=2))


def print_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    """Aligned columns. Cells are text, never markup, and are not wrapped or cut."""
    from rich.console import Console  # slow to import, and `predict` never needs it
    from rich.table import Table
    from rich.text import Text

    def cells(row: Sequence[str]) -> list[Text]:
        return [Text(_printable(cell)) for cell in row]

    table = Table(box=None, pad_edge=False)
    for title in cells(header):
        table.add_column(title)
    for row in rows:
        table.add_row(*cells(row))
    console = Console(width=sys.maxsize)
    with console.capture() as captured:
        console.print(table)
    print(*(line.rstrip() for line in captured.get().splitlines()), sep="\n")


def _printable(text: str) -> str:
    """Without control characters, and escaped where the console's encoding lacks a letter."""
    encoding = sys.stdout.encoding or "utf-8"
    shown = text if text.isprintable() else repr(text)
    return shown.encode(encoding, "backslashreplace").decode(encoding)


def print_scores(title: str, groups: Sequence[tuple[str, dict[str, Any]]], coverage: float) -> None:
    header = title, "rows", "RMSE", "NLL", f"in {100 * coverage:g}% interval", "width", ""
    formats = {"rows": ",", "rmse": ".4g", "nll": ".3f", "coverage": ".1%", "width": ".4g"}
    rows = [
        [
            label,
            *(format(scores[name], form) for name, form in formats.items()),
            scores.get("verdict", ""),
        ]
        for label, scores in groups
    ]
    print_table(header, rows)


def row_counts(data: "Dataset") -> dict[str, Any]:
    """How many rows were used, and how many were left out and where, by reason.

    Empty lines and titles are no rows, so only `predict`, which must account for each, names them.
    """
    counts = {r: n for r, n in data.left_out.counts.items() if r not in data.left_out.NO_ROWS}
    where = {reason: data.left_out.where(reason) for reason in counts}
    return {"rows": data.features.rows, "left_out": counts, "left_out_at": where}


def print_rows_used(counts: dict[str, Any]) -> None:
    """Print what `row_counts` gave."""
    reasons = "".join(f"; {n:,} left out ({reason})" for reason, n in counts["left_out"].items())
    print(f"{counts['rows']:,} rows used{reasons}.")
    for reason, where in counts["left_out_at"].items():
        print(f"  {reason}: {where}")


def warn_unfamiliar(blamed: Counter[str | None]) -> None:
    """Say how many rows are unfamiliar, from a count of the column that each row blames."""
    columns = [(name, count) for name, count in blamed.most_common() if name is not None]
    if columns:
        named = ", ".join(f"{count:,} in {name!r}" for name, count in columns[:_NAMED_COLUMNS])
        more = ", ..." if len(columns) > _NAMED_COLUMNS else ""
        rows = f"{blamed.total() - blamed[None]:,} of {blamed.total():,} rows"
        warn(f"{rows} are unfamiliar, and their intervals allow for that: {named}{more}")


def warn(message: str) -> None:
    """Say something on standard error."""
    print(f"jaxregress: warning: {message}", file=sys.stderr)
