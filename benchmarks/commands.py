"""Each command as a whole process, cold and with its cache: python benchmarks/commands.py"""

import os
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from harness import duration, header, process, row

LINES = {
    "compare": "compare {table} --target y --seeds 4",
    "fit": "fit {table} --target y --out model",
    "predict": "predict model {table} --out out.csv",
    "evaluate": "evaluate model {table} --by kind",
    "update": "update model {table} --out updated",
}


def write_table(name, rows, repeats=1):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(rows, 7)).round(4)).add_prefix("x")
    table["kind"] = rng.choice(["red", "green", "blue"], rows)
    table["y"] = (
        table.x0 + np.sin(table.x1) + (table.kind == "red") + rng.normal(size=rows)
    ).round(3)
    names, body = table.to_csv(index=False).split("\n", 1)
    with Path(name).open("w") as file:
        file.writelines([names, "\n", *[body] * repeats])


def run(line, cache="cache"):
    return process(
        sys.executable, "-m", "jaxregress", *line.split(), env={"JAXREGRESS_CACHE": cache}
    )


def main():
    header("Command", "Rows x 9 columns", "First time", "Again", "Peak memory")
    row("`--help`", "", "", duration(run("--help")[0]), "")
    for rows in (400, 100_000):
        write_table("table.csv", rows)
        for name, line in LINES.items():
            first, *again = (
                run(line.format(table="table.csv"), f"{name}{rows}")
                for _ in range(4 if rows < 1000 else 2)
            )
            row(
                f"`{name}`",
                f"{rows:,}",
                duration(first[0]),
                duration(min(again)[0]),
                f"{first[1]:.0f} MB",
            )
    for repeats in (5, 50):
        write_table("table.csv", 100_000, repeats)
        seconds, memory = run(LINES["predict"].format(table="table.csv"), "predict100000")
        row("`predict`", f"{100_000 * repeats:,}", "", duration(seconds), f"{memory:.0f} MB")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        main()
