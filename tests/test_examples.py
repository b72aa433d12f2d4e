import re
import runpy
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.fixture
def run(monkeypatch):
    def run(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        return runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")

    return run


def test_compare_losses(run):
    result = run("compare_losses")
    x, y, std = (result[name][1500:] for name in ("x", "y", "true_std"))
    assert abs(result["nll"].mean - result["metrics"].nll(2 * x, std, y)).max() < 0.05


def test_batch_and_recursive_head(run):
    result = run("batch_and_recursive_head")
    assert result["gap"] < 1e-4
    assert result["coverage"] == pytest.approx(0.95, abs=0.01)


@pytest.mark.slow
def test_head_on_features(run):
    result = run("head_on_features")
    assert result["head_rmse"] < 0.25 * result["frozen_rmse"]
    assert result["coverage"] > 0.8


def test_thompson_sampling(run):
    regret = run("thompson_sampling")["regret"]
    assert regret[-10:].mean() < 0.05 * regret[0]


@pytest.mark.slow
def test_adapt_last_layer(run):
    result = run("adapt_last_layer")
    assert result["frozen"][1] < 0.5
    for rmse, coverage in (result["in_flax"], result["in_torch"]):
        assert rmse < 0.15
        assert coverage == pytest.approx(0.9, abs=0.03)


@pytest.mark.slow
def test_drifting_demand(run, tmp_path):
    frozen, adapted = run("drifting_demand", tmp_path / "drift.png")["coverages"]
    assert frozen < 0.1 < 0.8 < adapted
    assert (tmp_path / "drift.png").stat().st_size > 10_000


@pytest.mark.parametrize("mode", ["exactness", "adapter", "all"])
def test_torch_demo(run, capsys, mode):
    run("test_time_bayesian_linear_head_demo", "--mode", mode, "--n-test", 4000, "--dim", 3)
    printed = dict(re.findall(r"(.*): (.*)", capsys.readouterr().out))
    assert len(printed) == (6 if mode == "all" else 3)
    if mode != "adapter":
        assert float(printed["batch against recursive"]) < 1e-6
        assert float(printed["coverage of 95% intervals"]) == pytest.approx(0.95, abs=0.015)
    if mode != "exactness":
        assert float(printed["RMSE"]) == pytest.approx(0.35, abs=0.03)


@pytest.mark.slow
def test_masked_pixels(run):
    result = run("masked_pixels")
    assert result["coverage"] == pytest.approx(0.9, abs=0.04)
    assert result["agreement"] > 0.9


def test_ablation(run, tmp_path, capsys):
    result = run("ablation", tmp_path / "plot.png")
    assert (result["runs"].paired("nll", df=100).upper[0] < 0).all()
    assert result["coverage"] == pytest.approx(0.9, abs=0.025)
    assert "minus that at df 100" in capsys.readouterr().out
    assert (tmp_path / "plot.png").stat().st_size > 10_000


def test_fine_tuning(run):
    errors = run("fine_tuning")["errors"]
    assert errors["fine-tuned"] < 0.5 * min(errors["pretrained"], errors["from scratch"])


@pytest.mark.slow
def test_head_on_embeddings(run):
    library = pytest.importorskip("sentence_transformers")
    try:
        library.SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2")
    except OSError as error:
        pytest.skip(f"the model is not available: {error}")
    result = run("head_on_embeddings")
    assert result["rmse"] < 0.25 * result["log_price"].std()
    assert 0.8 < result["coverage"] < 0.98
