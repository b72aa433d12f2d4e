"""What a release stored opens in this one, and predicts what it did."""

import importlib
import io
import json
import pickle
import pkgutil
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy
import torch
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import jaxregress
from jaxregress import (
    HeteroscedasticMLP,
    HeteroscedasticRegressor,
    migrate_pickle,
    streaming,
    sweep,
)
from jaxregress._runtime import container
from jaxregress.tabular import storage
from torch_compat.test_time import AdaptiveBayesianHead, BayesianLinearHead, RecursiveBayesianHead

pytestmark = pytest.mark.usefixtures("in_numpy")  # no compiled program holds on to a constant

OLD = Path(__file__).with_name("fixtures") / "format1"
EXPECTED = dict(np.load(OLD / "expected.npz"))
QUERIES = pd.read_csv(OLD / "queries.csv", parse_dates=["opened"])  # familiar rows, then far ones
FAMILIAR = slice(12)
DELAYS = {
    "plain": 0,
    "log_scale": 0,
    "sharp_edges": 0,
    "many_levels": 0,
    "no_numbers": 0,
    "two_targets": 2,
    "waiting_rows": 5,
    "commands": 3,
}
HEADS = {
    "recursive": lambda: RecursiveBayesianHead(4, 2, forgetting_factor=0.5, forget_prior=True),
    "radial": lambda: BayesianLinearHead(4, 2, auto_noise=True, rbf_centers=6),
    "adaptive": lambda: AdaptiveBayesianHead(4, 2, delay=3),
}


def figures(predicted, name):
    y = EXPECTED[f"{name}/y"]
    lower, upper = predicted.interval(0.9)
    found = {
        "log_prob": predicted.log_prob(y),
        "cdf": predicted.cdf(y),
        "lower": lower,
        "upper": upper,
    }
    return found | {key: getattr(predicted, key) for key in ("mean", "std", "epistemic_variance")}


def assert_describes(predicted, name, rows=FAMILIAR):
    for figure, values in figures(predicted, name).items():
        key = f"{name}/saved/{figure}"
        assert_allclose(values[rows], EXPECTED[key][rows], rtol=1e-8, atol=1e-10, err_msg=key)


def assert_behaves_as_it_did(model, name):
    """It predicts familiar rows exactly as it did, and learns on from there much as it did."""
    y = EXPECTED[f"{name}/y"]
    assert_describes(model.predict_distribution(QUERIES), name)
    streamed = model.stream(QUERIES, y, delay=DELAYS[name])
    for stage, predicted in {
        "streamed": streamed,
        "reset": model.reset().stream(QUERIES, y),
    }.items():
        mean, std = (EXPECTED[f"{name}/{stage}/{figure}"][FAMILIAR] for figure in ("mean", "std"))
        assert_allclose(predicted.mean[FAMILIAR] / std, mean / std, atol=0.2)
        assert_allclose(predicted.std[FAMILIAR], std, rtol=0.2)
    return np.r_[streamed.mean, streamed.std]


def assert_head_behaves_as_it_did(head, name):
    def moments():
        predicted = head.predict(x, return_std=True)
        return [predicted["mean"], predicted["std"]]

    x, y = EXPECTED["heads/x"], EXPECTED["heads/y"]
    assert_allclose(moments(), EXPECTED[f"{name}/saved"], rtol=1e-8)
    if f"{name}/updated" in EXPECTED:
        head.partial_fit(x[:12], y[:12])
        if name == "adaptive":
            assert_learnt_as_it_did(moments(), EXPECTED[f"{name}/updated"])
        else:
            assert_allclose(moments(), EXPECTED[f"{name}/updated"], rtol=1e-8)
    return np.array(moments())


def assert_learnt_as_it_did(moments, expected):
    """The filters are the same, but they are now judged at several horizons."""
    (mean, std), (old_mean, old_std) = np.array(moments), expected
    assert np.median(abs(mean - old_mean) / old_std) < 0.1
    assert np.median(std / old_std) == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize("name", DELAYS)
def test_old_model_files(name, tmp_path):
    assert_behaves_as_it_did(jaxregress.load(OLD / f"{name}.model"), name)
    jaxregress.load(OLD / f"{name}.model").save(tmp_path / "again")
    assert_behaves_as_it_did(HeteroscedasticRegressor.load(tmp_path / "again"), name)


def test_the_first_model_file():
    stored = json.loads((OLD / "first.json").read_text())
    model = HeteroscedasticRegressor.load(OLD / "first.model")
    streamed = model.stream(pd.DataFrame(stored["table"]), stored["y"], delay=2)
    assert_allclose(streamed.interval(0.9), stored["interval"], rtol=1e-3)
    assert_allclose(
        np.array(streamed.interval(0.9))[:, 0], np.array(stored["interval"])[:, 0], rtol=1e-7
    )


def test_old_notes_are_split_between_the_user_and_the_commands(command, tmp_path):
    notes = jaxregress.load(OLD / "waiting_rows.model").notes_
    assert_array_equal(notes.pop("scores"), [0, 1, 2])
    assert notes == {"time": "10:00", "sizes": (1, 2)}
    assert "24 rows" in command("evaluate", OLD / "plain.model", OLD / "queries.csv")
    assert "24 rows" in command("evaluate", OLD / "waiting_rows.model", OLD / "queries.csv")

    model = shutil.copy(OLD / "commands.model", tmp_path)
    assert jaxregress.load(model).notes_ == {}
    predicted = pd.read_csv(io.StringIO(command("predict", model, OLD / "ambiguous.csv")))
    assert_allclose(predicted[["mean", "std", "lower", "upper"]], EXPECTED["commands/ambiguous"])
    assert "last update" in command("update", model, OLD / "update.csv", fails=True)


def scaled(value):
    """Any number, array or record of them, made half as large again."""
    if isinstance(value, tuple):
        return getattr(value, "_make", tuple)(map(scaled, value))
    if isinstance(value, int | float | np.ndarray):
        return value + value // 2 if isinstance(value, int) else 1.5 * value
    return value


def test_changing_the_codes_constants_changes_no_saved_model(monkeypatch, tmp_path):
    """Public constants are the tuned ones; private ones guard against rounding or bound memory."""
    for name in DELAYS:
        jaxregress.load(OLD / f"{name}.model").save(tmp_path / f"{name}.model")
    saved = {name: migrate_pickle(OLD / f"{name}.pickle").state_dict() for name in HEADS}

    def behaviour():
        for name in DELAYS:
            for folder in (OLD, tmp_path):
                yield assert_behaves_as_it_did(jaxregress.load(folder / f"{name}.model"), name)
        for name, make in HEADS.items():
            for state in (torch.load(OLD / f"{name}.state_dict"), saved[name]):
                head = make().double()
                head.load_state_dict(state)
                yield assert_head_behaves_as_it_did(head, name)

    before = list(behaviour())
    changed = set()
    for found in pkgutil.walk_packages(jaxregress.__path__, "jaxregress."):
        if found.name.split(".")[1] in ("core", "predictive", "tabular"):
            module = importlib.import_module(found.name)
            for key, value in vars(module).items():
                if key.isupper() and not key.startswith(("_", "FORMAT")):
                    monkeypatch.setattr(module, key, scaled(value))
                    changed.add(key)
    assert changed >= {
        "NODES",
        "CENTRED_SDS",
        "BANK",
        "CONSTANTS",
        "RULES",
        "ALLOWED",
        "GATE_SPEED",
    }
    for now, then in zip(behaviour(), before, strict=True):
        assert_array_equal(now, then)


def test_old_pickled_estimators():
    model = migrate_pickle(OLD / "estimator.pickle")
    assert type(model) is HeteroscedasticRegressor
    assert (model.steps, model.notes_["time"], model.rows_seen_) == (800, "10:00", 145)
    assert_behaves_as_it_did(pickle.loads(pickle.dumps(model)), "waiting_rows")
    assert_describes(migrate_pickle(OLD / "distribution.pickle"), "waiting_rows", slice(None))
    for name in ("pipeline.pickle", "pipeline.joblib"):
        predicted = migrate_pickle(OLD / name).predict(QUERIES.drop(columns=["shop", "y"]))
        assert_allclose(predicted, EXPECTED["pipeline/mean"], rtol=1e-8)


@pytest.mark.parametrize("name", HEADS)
def test_old_heads(name):
    head = HEADS[name]().double()
    head.load_state_dict(torch.load(OLD / f"{name}.state_dict"))
    pickled = migrate_pickle(OLD / f"{name}.pickle")
    again = pickle.loads(pickle.dumps(pickled))
    for each in (head, pickled, again, migrate_pickle(OLD / f"{name}.pt")["head"]):
        assert type(each) is type(head)
        assert_head_behaves_as_it_did(each, name)


def test_an_old_streaming_state():
    x, y = EXPECTED["heads/x"], EXPECTED["heads/y"]
    state = streaming.update(migrate_pickle(OLD / "streaming.pickle"), x[:12], y[:12])
    predicted = streaming.predict(state, x)
    assert_learnt_as_it_did([predicted.mean, predicted.std], EXPECTED["streaming/updated"])


def test_old_sweeps(tmp_path):
    x, y, model = EXPECTED["sweep/x"], EXPECTED["sweep/y"], HeteroscedasticMLP((4,))
    folder = shutil.copytree(OLD / "sweep", tmp_path / "sweep")
    call = {"seeds": (0, 1), "betas": (0, 0.5), "epochs": 3, "validation": (x[80:], y[80:])}
    with pytest.raises(ValueError, match="vouch=True"):
        sweep(model, x[:80], y[:80], folder=folder, **call)
    for other in ({"epochs": 4}, {"seeds": [0]}):
        with pytest.raises(ValueError, match="other data or settings"):
            sweep(model, x[:80], y[:80], folder=folder, vouch=True, **call | other)
    pickled, run = migrate_pickle(OLD / "runs.pickle")
    opened = [sweep(model, x[:80], y[:80], folder=folder, vouch=v, **call) for v in (True, False)]
    for runs in (*opened, pickled):
        assert_array_equal(runs.metrics["nll"], EXPECTED["sweep/nll"])
        predicted = model.apply(runs.run(1, 0, 1).variables, np.vstack([x, 30 * x]))
        assert_allclose(predicted, EXPECTED["sweep/predicted"], atol=1e-4)
    assert isinstance(run, jaxregress.Run)


class Spy(pickle.Unpickler):
    def find_class(self, module, name):
        self.seen = [*getattr(self, "seen", []), f"{module}.{name}"]
        return super().find_class(module, name)


def test_a_pickle_names_no_class_of_ours_but_the_public_one():
    held = [
        HeteroscedasticRegressor.load(OLD / "plain.model"),
        *(make() for make in HEADS.values()),
    ]
    spy = Spy(io.BytesIO(pickle.dumps(held)))
    spy.load()
    assert [name for name in spy.seen if name.startswith(("jaxregress", "torch_compat"))] == [
        "jaxregress.tabular.estimator.HeteroscedasticRegressor",
        "torch_compat.test_time.bayes.RecursiveBayesianHead",
        "torch_compat.test_time.bayes.BayesianLinearHead",
        "torch_compat.test_time.adaptive.AdaptiveBayesianHead",
    ]


plain_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.tuples(inner, inner)
        | st.dictionaries(st.sampled_from(["array", "dict", "time", 3]), inner)
    ),
)


@given(plain_values)
def test_notes_come_back_as_they_were(value):
    contents = storage.load(OLD / "no_numbers.model")._replace(notes={"mine": value})
    assert storage.read(io.BytesIO(storage.to_bytes(contents)), "it").notes == {"mine": value}


def test_notes_that_a_file_cannot_hold_are_named_and_still_pickle(tmp_path):
    model = jaxregress.load(OLD / "plain.model")
    model.notes_["when"] = pd.Timestamp("2024")
    with pytest.raises(TypeError, match="notes_ holds a Timestamp"):
        model.save(tmp_path / "model")
    assert pickle.loads(pickle.dumps(model)).notes_ == model.notes_


def test_a_field_from_a_later_release_is_not_damage(tmp_path):
    def extended(value):
        if isinstance(value, list):
            return list(map(extended, value))
        if not isinstance(value, dict) or value.keys() & {"dict", "activation", "hidden"}:
            return value
        return {key: extended(item) for key, item in value.items()} | {"added_later": 1}

    data = storage.to_bytes(storage.load(OLD / "many_levels.model"))
    document, version = container.unpack(io.BytesIO(data), "it", storage.FORMAT)
    (tmp_path / "model").write_bytes(container.pack(extended(document), version))
    assert_behaves_as_it_did(jaxregress.load(tmp_path / "model"), "many_levels")


class Trap:
    def __reduce__(self):
        return pytest.fail, ("load ran a pickle",)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda data: data[:-100], "damaged"),
        (lambda data: data[:-9] + bytes([data[-9] ^ 1]) + data[-8:], "damaged"),
        (lambda data: data.replace(b"north", b"nord!"), "damaged"),
        (lambda data: b"", "not a jaxregress model"),
        (lambda data: pickle.dumps(Trap()), "not a jaxregress model"),
        (lambda data: safetensors.numpy.save({"w": np.ones(3)}), "not a jaxregress model"),
        (lambda data: container.pack({"targets": []}, 2), "records are incomplete"),
        (lambda data: data.replace(b'format\\": 2', b'format\\": 3'), "format 3, from a newer"),
        (lambda data: data.replace(b'format\\": 2', b'format\\": 0'), "calls its format 0"),
    ],
)
def test_other_files_are_refused(tmp_path, spoil, message):
    (tmp_path / "model").write_bytes(spoil(storage.to_bytes(storage.load(OLD / "plain.model"))))
    with pytest.raises(ValueError, match=message):
        jaxregress.load(tmp_path / "model")


@pytest.mark.parametrize("name", HEADS)
def test_a_newer_head_is_refused(name):
    head = HEADS[name]()
    with pytest.raises(RuntimeError, match="format 3, from a newer"):
        head.load_state_dict(head.state_dict() | {"_format": torch.tensor(3.0)})
