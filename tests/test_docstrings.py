"""`help()` describes every public argument and result, and its examples run."""

import doctest
import inspect
import re

import pytest

import jaxregress
from jaxregress import blr, metrics, plots, scorers, streaming
from torch_compat import convert, losses, prediction, test_time

PUBLIC = {
    f"{module.__name__}.{name}": getattr(module, name)
    for module in (
        jaxregress,
        blr,
        metrics,
        plots,
        scorers,
        streaming,
        convert,
        losses,
        prediction,
        test_time,
    )
    for name in module.__all__
}
CALLED_BY_LIBRARIES = {"extra_repr", "tree_flatten_with_keys", "tree_unflatten"}
INHERITED = {"self", "cls", "parent", "name"}  # the last two are Flax's


def ours(value):
    return getattr(value, "__module__", "").startswith(("jaxregress", "torch_compat"))


def members():
    for name, value in PUBLIC.items():
        yield name, value
        for key, member in inspect.getmembers(value) if inspect.isclass(value) else ():
            member = getattr(member, "fget", member)
            if (
                not key.startswith("_")
                and key not in CALLED_BY_LIBRARIES
                and callable(member)
                and ours(member)
            ):
                yield f"{name}.{key}", member


@pytest.mark.parametrize(("name", "value"), list(members()), ids=dict(members()))
def test_arguments_and_results_are_described(name, value):
    text = inspect.getdoc(value) or ""
    assert text
    is_record = inspect.isclass(value) and ("State" in name or "Posterior" in name)
    if inspect.ismodule(value) or is_record or name.endswith("PredictiveDistribution"):
        return  # users do not build these themselves
    if inspect.isclass(value) and getattr(value, "_is_protocol", False):
        return
    signature = inspect.signature(value)
    for argument in signature.parameters.keys() - INHERITED:
        assert argument.startswith("_") or re.search(rf"^ +\**{argument}: \S", text, re.M), argument
    owner, _, key = name.rpartition(".")
    is_property = isinstance(inspect.getattr_static(PUBLIC.get(owner), key, None), property)
    if not (inspect.isclass(value) or is_property or signature.return_annotation is None):
        assert "\nReturns:\n" in text


WITH_EXAMPLES = {name: value for name, value in PUBLIC.items() if ">>>" in (value.__doc__ or "")}


@pytest.mark.parametrize("name", WITH_EXAMPLES)
def test_examples_run(name):
    value = WITH_EXAMPLES[name]
    namespace = vars(inspect.getmodule(value)).copy()
    test = doctest.DocTestParser().get_doctest(value.__doc__, namespace, name, None, None)
    failed, attempted = doctest.DocTestRunner().run(test)
    assert attempted
    assert not failed


def test_the_main_names_have_an_example():
    main = {"HeteroscedasticRegressor", "train", "sweep", "blr", "streaming", "BayesianLinearHead"}
    assert main <= {name.rpartition(".")[2] for name in WITH_EXAMPLES}
