"""The manual's code runs, and its links lead somewhere."""

import re
import shlex
from pathlib import Path

import matplotlib
import pytest
from oracles import cars

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.M | re.S)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page(page, command, tmp_path, monkeypatch):
    for link in re.findall(r"\]\((?!http|#)([^)#]+)", page.read_text(encoding="utf-8")):
        assert (page.parent / link).exists()

    monkeypatch.chdir(tmp_path)
    matplotlib.use("agg")
    namespace = {}
    for block in blocks(page, "python"):
        exec(block, namespace)

    for seed, name in enumerate(("cars.csv", "new.csv")):
        table, y = cars(200, seed)
        table.assign(mpg=y).to_csv(name, index=False)
    for line in "".join(blocks(page, "sh")).splitlines():
        if line.startswith("jaxregress "):
            command(*shlex.split(line, comments=True)[1:])
