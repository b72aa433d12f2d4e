"""The commands, their options and their help."""

import argparse
from importlib import metadata
from pathlib import Path
from typing import Any, NoReturn

_EXAMPLES = {
    "compare": [
        "compare --problem sine",
        "compare cars.csv --target mpg --betas 0,0.5,1 --plot betas.png",
    ],
    "fit": [
        "fit cars.csv --target mpg --out cars.model",
        "fit sales.parquet --target units --time date --drop id --out sales.model",
    ],
    "predict": [
        "predict cars.model new.csv --coverage 0.95 --out predicted.csv",
        "predict sales.model plan.csv --total-by date --per week --above 5000",
    ],
    "explain": ["explain cars.model new.csv --plot effects.png"],
    "evaluate": ["evaluate cars.model test.csv --by origin --plot report.png"],
    "update": ["update sales.model today.csv", "update sales.model hour.csv --delay 24"],
}
_HORIZON: dict[str, Any] = {
    "type": int,
    "metavar": "ROWS",
    "help": "how far these are after the last row of an update; 1 is the very next (default: by "
    "--delay, the time column, or the size of recent updates)",
}


class _Parser(argparse.ArgumentParser):
    def __init__(self, examples: list[str], **options: Any) -> None:
        epilog = "\n  jaxregress ".join(["examples:", *examples])
        super().__init__(
            epilog=epilog, formatter_class=argparse.RawDescriptionHelpFormatter, **options
        )

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"jaxregress: error: {message}; see `{self.prog} --help`\n")


def numbers(text: str) -> list[float]:
    return [float(part) for part in text.split(",")]


def bound(text: str) -> float | None:
    return None if text.lower() == "none" else float(text)


def parser() -> argparse.ArgumentParser:
    top = _Parser(
        [examples[0] for examples in _EXAMPLES.values()],
        prog="jaxregress",
        description="Honest error bars for regression. Tables are CSV, TSV, Excel, Parquet "
        "or JSON Lines, packed or not; - is standard input.",
    )
    top.add_argument(
        "--version", action="version", version=f"jaxregress {metadata.version('jaxregress')}"
    )
    commands = top.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, purpose: str) -> argparse.ArgumentParser:
        sub = commands.add_parser(name, help=purpose, description=purpose, examples=_EXAMPLES[name])
        trains = name in ("compare", "fit")
        if not trains:
            sub.add_argument("model", type=Path, metavar="MODEL")
        sub.add_argument(
            "table", type=Path, metavar="TABLE", nargs="?" if name == "compare" else None
        )
        if name != "predict":
            sub.add_argument("--json", action="store_true", help="print the figures as JSON")
        add = sub.add_argument_group("reading the table").add_argument
        add("--sheet", metavar="NAME", help="the sheet of a workbook, by its name or number")
        add("--decimal", choices=["point", "comma"], help="the decimal mark, if it is ambiguous")
        add("--dates", choices=["dmy", "mdy", "ymd"], help="the order in dates, if it is ambiguous")
        add("--missing", **_many("WORD"), help="further spellings of a missing value")
        if trains:
            add("--drop", **_many("COLUMN"), help="columns to leave out")
            add(
                "--category", **_many("COLUMN"), help="columns whose values are labels, not amounts"
            )
        return sub

    add = command(
        "compare", "Compare betas over many paired seeds, on a table or on made-up data."
    ).add_argument
    add("--target", metavar="COLUMN", help="the column to predict")
    add(
        "--problem",
        choices=["fan", "sine"],
        help="the made-up data, without a table (default: fan)",
    )
    add("--seeds", type=int, default=16, metavar="N", help="runs for each beta (default: 16)")
    add(
        "--betas",
        type=numbers,
        default=[0.0, 0.5],
        help="the first is the baseline (default: 0,0.5)",
    )
    add("--epochs", type=int, metavar="N", help="(default: 80, or fewer past 30,000 training rows)")
    add("--plot", type=Path, metavar="FILE", help="draw the differences, as PNG, SVG or PDF")

    add = command("fit", "Train a model, and report how it does on held-out rows.").add_argument
    add("--target", action="append", required=True, metavar="COLUMN", help="repeat for several")
    add("--out", type=Path, required=True, metavar="MODEL", help="the model file to write")
    add("--time", metavar="COLUMN", help="order the rows by this, and hold them out in blocks")
    add("--group", metavar="COLUMN", help="hold out each of its groups whole; it is then no input")
    add(
        "--bounds",
        type=bound,
        nargs=2,
        metavar=("LOW", "HIGH"),
        help="the target's limits; none for no limit (default: found in the data)",
    )
    add("--continuous", action="store_true", help="look for no whole numbers, and no piles")
    add("--robust", action="store_true", help="keep outliers from pulling the mean (Student's t)")
    add("--seed", type=int, default=0, help="(default: 0)")

    add = command("predict", "Add the columns mean, std, lower and upper to a table.").add_argument
    several: dict[str, Any] = {"type": numbers, "action": "extend"}
    add(
        "--coverage",
        type=numbers,
        default=[0.9],
        help="of the interval, or several: 0.5,0.9 (default: 0.9)",
    )
    add("--quantiles", **several, default=[], metavar="LEVELS", help="add these, as in 0.1,0.5,0.9")
    add("--above", **several, default=[], metavar="VALUE", help="add the chance of exceeding this")
    add("--total-by", metavar="COLUMN", help="give the total of each of its values, not each row")
    add("--per", choices=["day", "week", "month", "year"], help="add up dates by this period")
    add("--horizon", **_HORIZON)
    add(
        "--out",
        type=Path,
        metavar="FILE",
        help=".csv, .tsv, .xlsx or .parquet (default: print CSV)",
    )

    add = command("evaluate", "Score a model on rows whose targets are known.").add_argument
    add("--by", metavar="COLUMN", help="also score each group of this column")
    add("--coverage", type=float, default=0.9, help="of the intervals (default: 0.9)")
    add("--horizon", **_HORIZON)
    add("--plot", type=Path, metavar="FILE", help="draw a report, as PNG, SVG or PDF")

    add = command("explain", "Say which columns drive the predictions, and how.").add_argument
    add("--plot", type=Path, metavar="FILE", help="draw the leading columns' effects")

    add = command("update", "Score a model on new rows, then adapt it to them.").add_argument
    add("--out", type=Path, metavar="MODEL", help="where to write it (default: in place)")
    add(
        "--delay",
        type=int,
        metavar="ROWS",
        help="further rows that you predict before a target arrives; it is remembered",
    )
    add("--force", action="store_true", help="learn even the rows that were learnt before")
    return top


def _many(metavar: str) -> dict[str, Any]:
    return {"action": "extend", "nargs": "+", "default": [], "metavar": metavar}
