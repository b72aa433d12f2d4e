"""The commands, against the Python estimator."""

import csv
import io
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from oracles import cars

from jaxregress import HeteroscedasticRegressor, cli
from jaxregress.tables.files import delimited, sheet

TABLE, Y = cars(300)
NEW, NEW_Y = cars(400, seed=1)
ADDED = ["mean", "std", "lower", "upper"]


def write(path, table, y=None, **options):
    pd.concat([table, y], axis=1).to_csv(path, index=False, **options)
    return path


@pytest.fixture(scope="module")
def trained():
    return HeteroscedasticRegressor().fit(TABLE, Y)


@pytest.fixture(autouse=True)
def folder(trained, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    trained.save("model")
    write("train.csv", TABLE, Y)
    write("new.csv", NEW, NEW_Y)


def expected(model, table=NEW, coverage=0.9):
    parts = *model.predict(table, return_std=True), *model.predict_interval(table, coverage)
    return np.column_stack(parts)


def as_process(*arguments):
    environment = os.environ | {"JAXREGRESS_CACHE": "cache"}
    line = [sys.executable, "-m", "jaxregress", *arguments]
    return subprocess.Popen(line, env=environment, stdout=subprocess.PIPE, stderr=subprocess.PIPE)


def test_fit_equals_the_estimator(command, trained):
    gapped = pd.concat([TABLE, NEW[:7]]).assign(id=range(307), note=[f"n{i}" for i in range(307)])
    write("eu.csv", gapped.reset_index(drop=True), Y, sep=";", decimal=",", date_format="%d.%m.%Y")
    report = command("fit", "eu.csv", "--target", "Economy", "--drop", "id", "--out", "fitted")
    for fact in ("300 rows used; 7 left out (no target)", "date, day first", "3 levels", "ignored"):
        assert fact in report
    assert f"{trained.held_out_[0]['nll']:.3f}" in report
    fitted = HeteroscedasticRegressor.load("fitted")
    np.testing.assert_array_equal(fitted.predict(NEW.assign(note="")), trained.predict(NEW))


def test_fit_by_time_with_two_targets(command):
    arguments = "--target", "economy", "--target", "weight", "--time", "sold", "--out", "fitted"
    report = json.loads(command("fit", "train.csv", *arguments, "--json"))
    assert [scores["folds"] for scores in report["held_out"].values()] == ["blocks"] * 2
    ordered = TABLE.assign(economy=Y).sort_values("sold", kind="stable")
    targets = ["economy", "weight"]
    model = HeteroscedasticRegressor(cv="blocks").fit(
        ordered.drop(columns=targets), ordered[targets]
    )
    predicted = pd.read_csv(io.StringIO(command("predict", "fitted", "new.csv")))
    np.testing.assert_allclose(predicted[["economy_mean", "weight_mean"]], model.predict(NEW))


@pytest.mark.parametrize("source", ["csv", "parquet"])
@pytest.mark.parametrize("out", ["csv", "TSV", "parquet"])
def test_predict_keeps_the_table(command, trained, source, out, monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_BYTES", 4096)
    monkeypatch.setattr(sheet, "BATCH_CELLS", 1000)
    table = NEW[NEW.columns[::-1]].assign(code="007", text='a,"b"\nc')
    getattr(table, f"to_{source}")(f"in.{source}", index=False)
    command("predict", "model", f"in.{source}", "--coverage", 0.5, "--out", f"out.{out}")
    if out == "parquet":
        result = pd.read_parquet("out.parquet")
    else:
        result = pd.read_csv(f"out.{out}", sep="," if out == "csv" else "\t", dtype={"code": str})
    assert list(result) == [*table, *ADDED]
    assert (result[["code", "text"]] == table[["code", "text"]]).all(axis=None)
    np.testing.assert_allclose(result[ADDED], expected(trained, coverage=0.5), atol=1e-9)


def test_text_never_becomes_a_formula(command):
    cells = ["=1+1", "@sum(a1)", "+x", "-2+3", "-1.5", "+7", "-1,5", "a;=b", "'); drop table t;--"]
    write("in.csv", NEW[:9].assign(**{"=cmd": cells, "mean": "x"}))
    header, *rows = csv.reader(io.StringIO(command("predict", "model", "in.csv")))
    assert header[5:8] == ["'=cmd", "mean", "predicted_mean"]
    assert [row[5] for row in rows] == [f"'{cell}" for cell in cells[:4]] + cells[4:]


def test_a_late_bad_cell_leaves_the_old_output(command, monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_BYTES", 4096)
    write("in.csv", NEW.assign(weight=[*NEW.weight[:-1], "heavy"]))
    Path("out.csv").write_text("old")
    error = command("predict", "model", "in.csv", "--out", "out.csv", fails=True)
    assert "line 401 has 'heavy'" in error
    assert Path("out.csv").read_text() == "old"
    assert not list(Path().glob(".*"))


def test_a_table_of_no_rows_or_one(command, trained):
    for rows in (0, 1):
        result = pd.read_csv(io.StringIO(command("predict", "model", write("in.csv", NEW[:rows]))))
        np.testing.assert_allclose(result[ADDED].astype(float), expected(trained, NEW[:rows]))


def test_evaluate_shows_where_coverage_fails(command, trained):
    y = NEW_Y + 2 * (NEW.origin == "usa")
    write("in.csv", NEW, y.rename("economy"))
    scores = json.loads(command("evaluate", "model", "in.csv", "--by", "origin", "--json"))
    scores = scores["scores"]["economy"]
    assert scores["nll"] == pytest.approx(-trained.predict_distribution(NEW).log_prob(y).mean())
    verdicts = {label: group["verdict"] for label, group in scores["groups"].items()}
    assert verdicts == {"côte d'azur": "", "japan": "", "usa": "too narrow"}
    for by in ("power", "sold", "turbo"):
        groups = json.loads(command("evaluate", "model", "in.csv", "--by", by, "--json"))
        assert sum(group["rows"] for group in groups["scores"]["economy"]["groups"].values()) == 400


def test_names_are_not_plot_markup(command):
    name = r"$\nonsense{$ cost"
    HeteroscedasticRegressor(steps=20).fit(TABLE, Y.rename(name)).save("odd")
    write("in.csv", NEW, NEW_Y.rename(name))
    assert name in command("evaluate", "odd", "in.csv", "--plot", "report.svg")
    assert name in Path("report.svg").read_text(encoding="utf-8")


def test_update_counts_rows_once(command):
    model = HeteroscedasticRegressor.load("model")
    report = json.loads(command("update", "model", "new.csv", "--json"))
    nll = -model.predict_distribution(NEW).log_prob(NEW_Y).mean()
    assert report["before"]["economy"]["nll"] == pytest.approx(nll)
    updated = HeteroscedasticRegressor.load("model")
    np.testing.assert_allclose(expected(updated), expected(model.partial_fit(NEW, NEW_Y)))
    write("again.tsv", NEW, NEW_Y, sep="\t")
    assert "last update" in command("update", "model", "again.tsv", fails=True)
    assert "800 rows" in command("update", "model", "again.tsv", "--force", "--out", "copy")
    assert HeteroscedasticRegressor.load("model").rows_seen_ == 400


def test_an_interrupted_update_leaves_the_model(monkeypatch, command):
    def interrupt(*_):
        raise OSError("no space left")

    before = Path("model").read_bytes()
    monkeypatch.setattr(os, "fsync", interrupt)
    assert "no space" in command("update", "model", "new.csv", fails=True)
    assert Path("model").read_bytes() == before


@pytest.mark.slow
def test_two_updates_at_once_both_count():
    write("new.csv", *cars(1200, seed=1))  # long enough for JAX
    for process in [as_process("update", "model", table) for table in ("train.csv", "new.csv")]:
        assert process.communicate(timeout=200)[1] == b""
    assert HeteroscedasticRegressor.load("model").rows_seen_ == 1500
    assert Path("cache").stat().st_mode & 0o077 == 0
    compiled = set(Path("cache").iterdir())
    assert as_process("update", "model", "new.csv", "--force").communicate(timeout=200)[1] == b""
    assert set(Path("cache").iterdir()) == compiled != set()


def test_compare_scores_in_the_targets_units(command):
    write("large.csv", TABLE, 1000 * Y + 5)
    reports = [
        json.loads(command("compare", table, "--target", "economy", "--seeds", 3, "--json"))
        for table in ("train.csv", "large.csv")
    ]
    plain, large = (report["results"][1] for report in reports)
    assert 0.45 < plain["rmse"]["mean"] < 0.7
    assert large["rmse"]["mean"] == pytest.approx(1000 * plain["rmse"]["mean"], rel=0.01)
    assert large["nll"]["mean"] == pytest.approx(plain["nll"]["mean"] + np.log(1000), abs=0.02)


def test_compare_shows_where_the_plain_nll_gives_up(command):
    report = json.loads(command("compare", "--problem", "sine", "--seeds", 4, "--json"))
    plain, weighted = (result["rmse"]["mean"] for result in report["results"])
    assert weighted < 0.3 * plain
    assert re.fullmatch(
        r"Against beta 0, beta 0.5 is better in NLL by .* and in RMSE by .*\.", report["verdict"]
    )


def test_compare_without_a_table(command):
    report = command("compare", "--seeds", 2, "--betas", "0,1", "--plot", "betas.png")
    assert "Paired difference from beta 0" in report
    assert "seed noise" in report
    assert report.splitlines()[-1].startswith("Against beta 0, beta 1 is ")
    assert Path("betas.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("", "required: COMMAND"),
        ("fit train.csv --out x", "required: --target"),
        ("fit train.csv --target econmy --out x", "nearest names are 'economy'"),
        ("fit train.csv --target origin --out x", "'origin' holds numbers"),
        ("fit train.csv --target economy --time origin --out x", "--time needs"),
        ("fit train.csv --target economy --out train.csv", "is an input"),
        ("fit train.csv --target economy --out nowhere/x", "no folder"),
        ("fit *.csv --target economy --out x", "*.csv: No such file"),
        ("predict model new.csv --out link.csv", "is an input"),
        ("predict model new.csv --out out.doc", "end it in .csv"),
        ("predict model new.csv --coverage 90", "0.9 means 90%"),
        ("predict new.csv model", "not a jaxregress model"),
        ("update model new.csv --out new.csv", "is an input"),
        ("evaluate model new.csv --by orgin", "'origin'"),
        ("compare train.csv", "--target"),
        ("compare --betas 0,-1", "beta must be"),
    ],
)
def test_mistakes_get_one_line(command, line, message):
    Path("link.csv").symlink_to("new.csv")
    assert message in command(*line.split(), fails=True)


def test_help_and_version(command):
    assert "jaxregress fit cars.csv" in command("fit", "--help")
    assert command("--version").startswith("jaxregress 0.")


def test_predict_accounts_for_every_line(command):
    lines = Path("new.csv").read_text(encoding="utf-8").splitlines()
    lines[5:5] = ["# checked, twice", ",,,,,"]
    Path("in.csv").write_text("\n".join(["Cars", *lines, "Total,9,,,,9"]), encoding="utf-8")
    printed = command("predict", "model", "in.csv", warns=True)
    assert printed.out == command("predict", "model", "new.csv")
    for said in ("(a title): line 1", "(a comment): line 7", "(empty): line 8", "total): line 405"):
        assert said in printed.err


def test_a_known_level_is_never_taken_for_a_total(command):
    table = pd.DataFrame({"grade": ["Good", "Poor", "Average"] * 30, "size": np.arange(90.0)})
    HeteroscedasticRegressor(steps=20).fit(table, table["size"]).save("graded")
    assert "Average" in command("predict", "graded", write("in.csv", table[:3]))


def test_predicts_output_reads_back(command):
    HeteroscedasticRegressor(steps=600).fit(TABLE.replace("usa", "-5 zone"), Y).save("signed")
    write("in.csv", NEW.replace("usa", "-5 zone"), NEW_Y, na_rep="--")
    command("predict", "signed", "in.csv", "--out", "out.csv")
    assert "'--" in Path("out.csv").read_text(encoding="utf-8")
    assert command("evaluate", "signed", "out.csv") == command("evaluate", "signed", "in.csv")


@pytest.mark.parametrize("source", ["in.csv", "in.xlsx"])
def test_a_workbook_keeps_text_as_text(command, trained, source):
    texts = ["=1+1", "007", "http://example.com", "1.10", "{=A1}"]
    table = NEW[:5].assign(text=texts)
    if source == "in.csv":
        write(source, table)
    else:
        with pd.ExcelWriter(source, "openpyxl") as writer:
            table.to_excel(writer, index=False)
            writer.book.active["F2"].data_type = "s"
    command("predict", "model", source, "--out", "out.xlsx")
    header, *rows = openpyxl.load_workbook("out.xlsx").active.iter_rows()
    assert [cell.value for cell in header] == [*table, *ADDED]
    assert [(r[5].value, r[5].data_type, r[5].hyperlink) for r in rows] == [
        (t, "s", None) for t in texts
    ]
    assert [row[0].value for row in rows] == list(table.weight)
    np.testing.assert_allclose(
        [[c.value for c in row[6:]] for row in rows], expected(trained, table)
    )
    again = pd.read_csv(io.StringIO(command("predict", "model", "out.xlsx")))
    np.testing.assert_allclose(again["predicted_mean"], again["mean"])


def test_the_users_notes_are_theirs_alone(command):
    model = HeteroscedasticRegressor.load("model")
    model.notes_ = notes = {"time": "10:00", "missing": 3, "last_update": "Monday"}
    model.save("model")
    command("evaluate", "model", "new.csv")
    command("update", "model", "new.csv")
    assert HeteroscedasticRegressor.load("model").notes_ == notes


def test_reports_suit_any_console(command, monkeypatch):
    write("in.csv", NEW.assign(town=["Łódź", "東京"] * 200), NEW_Y)
    line = ["evaluate", "model", "in.csv", "--by", "town"]
    rows = command(*line).splitlines()[4:6]
    assert rows[0].index("200") == rows[1].index("200") + 2  # each of these signs takes two places
    with monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", console := io.TextIOWrapper(io.BytesIO(), "cp1252"))
        patch.setattr(sys, "stderr", None)
        HeteroscedasticRegressor(steps=20).fit(TABLE, Y)
        assert cli.main(line) == 0
    assert b"\\u0142\xf3d" in console.buffer.getvalue()


def test_one_column_of_decimal_commas_or_of_durations(command):
    table = pd.DataFrame({"wait": np.arange(60) + 0.5})
    HeteroscedasticRegressor(steps=20).fit(table, table.wait).save("waits")
    write("points.csv", table)
    write("commas.csv", table, sep=";", decimal=",")
    table.apply(pd.to_timedelta, unit="s").to_parquet("typed.parquet")
    command("predict", "waits", "typed.parquet", "--out", "seconds.csv")
    expected, *others = (
        pd.read_csv(io.StringIO(command("predict", "waits", name))).iloc[:, -4:].to_numpy()
        for name in ("points.csv", "commas.csv", "seconds.csv")
    )
    np.testing.assert_array_equal(others, [expected] * 2)
