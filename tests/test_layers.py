"""Imports point down only, and load nothing that the job does not need."""

import ast
import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
OLD = ROOT / "tests" / "fixtures" / "format1"

# From the bottom up. A part may import itself and what lies below it.
LAYERS = [
    "jaxregress.core",
    "jaxregress._runtime",
    "jaxregress.predictive",
    "jaxregress.metrics",
    "jaxregress.losses",
    "jaxregress.models",
    "jaxregress.blr",
    "jaxregress.streaming",
    "jaxregress.training",
    "jaxregress.tables",
    "jaxregress.tabular.scoring",
    "jaxregress.tabular.model",
    "jaxregress.tabular.storage",
    "jaxregress.tabular.fitting",
    "jaxregress.tabular.regressor",
    "jaxregress.tabular.estimator",
    "jaxregress.scorers",
    "jaxregress.pickles",
    "jaxregress.plots",
    "jaxregress.cli",
    "jaxregress.__main__",
    "torch_compat._xp",
    "torch_compat.prediction",
    "torch_compat.losses",
    "torch_compat.test_time",
    "torch_compat.convert",
]
FRONTS = {"jaxregress.__init__", "jaxregress.tabular.__init__", "torch_compat.__init__"}
WITHOUT_JAX = ("core", "predictive", "tables", "tabular.model", "tabular.storage")
MODULES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts): path
    for package in ("jaxregress", "torch_compat")
    for path in (ROOT / package).rglob("*.py")
}


def layer(module):
    (found,) = (i for i, name in enumerate(LAYERS) if f"{module}.".startswith(f"{name}."))
    return found


def imports(module):
    for node in ast.walk(ast.parse(MODULES[module].read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


@pytest.mark.parametrize("module", sorted(MODULES.keys() - FRONTS))
def test_imports_point_down(module):
    own = layer(module)
    for name in imports(module):
        package = name.split(".")[0]
        if package in ("jaxregress", "torch_compat"):
            assert layer(name) <= own, name
        if module.startswith("torch_compat") and module != "torch_compat.convert":
            assert package != "jaxregress" or name.startswith("jaxregress.core"), name
        if package in ("jax", "flax", "optax") and not module.endswith(".compiled"):
            assert not module.removeprefix("jaxregress.").startswith(WITHOUT_JAX), name
        if package == "torch":
            assert module.startswith("torch_compat") or module == "jaxregress.pickles"


def python(code):
    line = [sys.executable, "-c", code]
    return subprocess.run(line, capture_output=True, text=True, timeout=120, cwd=OLD)


def run_command(line):
    return f"from jaxregress import cli; assert cli.main({line.split()}) == 0"


@pytest.mark.parametrize(
    ("code", "absent"),
    [
        ("import jaxregress", "jax torch sklearn"),
        ("from jaxregress import blr, streaming, sweep", "torch sklearn matplotlib"),
        ("import torch_compat", "jax"),
        ("from jaxregress.cli import fit, update", "sklearn matplotlib"),
        ("from jaxregress.cli import arguments; arguments.parser().format_help()", "jax numpy"),
        (
            "import jaxregress, pandas; rows = pandas.read_csv('queries.csv'); "
            "jaxregress.load('waiting_rows.model').predict_interval(pandas.concat([rows] * 400))",
            "jax sklearn",
        ),
        (run_command("predict many_levels.model queries.csv"), "jax sklearn matplotlib"),
        (run_command("evaluate waiting_rows.model queries.csv"), "jax sklearn matplotlib"),
    ],
)
def test_imports_are_lazy(code, absent):
    loaded = python(f"{code}; import sys; print(*sys.modules)").stdout.split()
    assert "jaxregress" in loaded
    assert not set(loaded) & set(absent.split())


@pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork on this platform")
@pytest.mark.slow
def test_a_forked_child_predicts_and_adapts():
    code = """
import multiprocessing, numpy as np, jaxregress
x = np.random.default_rng(0).normal(size=(5000, 2))
model = jaxregress.HeteroscedasticRegressor(steps=20, hidden=(4,)).fit(x[:50], x[:50, 0])
def work(_):
    return model.reset().partial_fit(x[:9], x[:9, 1]).predict(x)
here = work(0)
with multiprocessing.get_context("fork").Pool(1) as pool:
    print(np.allclose(pool.apply_async(work, [0]).get(60), here, rtol=0, atol=1e-9))
"""
    assert python(code).stdout == "True\n"


def test_torchregresss_deeper_imports():
    import torch_compat
    from torch_compat.losses.beta_nll import BetaNLLLoss, beta_nll_loss
    from torch_compat.losses.gaussian import GaussianNLLLoss
    from torch_compat.test_time.bayes import BayesianLinearHead, RecursiveBayesianHead

    for each in (BetaNLLLoss, beta_nll_loss, GaussianNLLLoss):
        assert getattr(torch_compat.losses, each.__name__) is each
    for each in (BayesianLinearHead, RecursiveBayesianHead):
        assert getattr(torch_compat.test_time, each.__name__) is each


def test_importing_changes_no_setting():
    code = "import jax; before = dict(jax.config.values); from jaxregress import *; "
    assert python(code + "print(before.items() <= jax.config.values.items())").stdout == "True\n"


def test_a_missing_torch_says_what_to_install():
    errors = python("import sys; sys.modules['torch'] = None; import torch_compat").stderr
    assert "pip install torch" in errors
