"""Imports point down only, and load nothing that the job does not need."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


def layer(module):
    package, part = [*module.split("."), ""][:2]
    if package == "torch_compat":
        return 1
    return {"core": 0, "tabular": 2, "plots": 3, "cli": 4, "__main__": 4}.get(part, 1)


def imports(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_imports_point_down():
    for path in ROOT.glob("jaxregress/**/*.py"):
        module = ".".join(path.relative_to(ROOT).with_suffix("").parts)
        for name in imports(path):
            package = name.split(".")[0]
            assert package not in ("torch", "torch_compat"), module
            assert package != "jaxregress" or layer(name) <= layer(module), (module, name)
            assert package not in ("jax", "flax", "optax") or layer(module) > 0, module


def python(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=120)


@pytest.mark.parametrize(
    ("code", "absent"),
    [
        ("import jaxregress", "jax torch sklearn"),
        ("from jaxregress import blr, streaming, sweep", "torch sklearn matplotlib"),
        ("import torch_compat", "jax"),
        ("from jaxregress.cli import evaluate, fit, predict, update", "sklearn matplotlib"),
        ("from jaxregress.cli import arguments; arguments.parser().format_help()", "jax numpy"),
    ],
)
def test_imports_are_lazy(code, absent):
    loaded = python(f"{code}; import sys; print(*sys.modules)").stdout.split()
    assert "jaxregress" in loaded
    assert not set(loaded) & set(absent.split())


def test_importing_changes_no_setting():
    code = "import jax; before = dict(jax.config.values); from jaxregress import *; "
    assert python(code + "print(before.items() <= jax.config.values.items())").stdout == "True\n"


def test_a_missing_torch_says_what_to_install():
    errors = python("import sys; sys.modules['torch'] = None; import torch_compat").stderr
    assert "pip install torch" in errors
