"""Open what release 0.1 pickled, whose classes have since moved or gone."""

import io
import pickle
from collections import namedtuple
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
from joblib.numpy_pickle import NumpyUnpickler
from joblib.numpy_pickle_utils import _validate_fileobject_and_memmap as decompressed

from jaxregress._runtime.files import PathLike
from jaxregress.core.adaptive import stored
from jaxregress.predictive.links import LogLink
from jaxregress.predictive.marginal import Marginal
from jaxregress.predictive.shapes import Family, Shape
from jaxregress.tabular.storage import format_1

_ZIP_START = b"PK\x03\x04"  # `torch.save` writes an archive

# Classes that live on, by their module then and now.
_MOVED = {
    "jaxregress.loop": "jaxregress.training.runs",
    "jaxregress.results": "jaxregress.training.results",
    "jaxregress.step": "jaxregress.training.step",
    "jaxregress.tabular.distribution": "jaxregress.predictive.distribution",
    "torch_compat.adaptive": "torch_compat.test_time",
    "torch_compat.heads": "torch_compat.test_time",
}


class _Fields:
    """Stands in for a dataclass. The class that holds it migrates it as it takes up its state."""

    def _asdict(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}


_HeadFields = namedtuple(
    "_HeadFields",
    "weights covariance noise record lagged bank anchor power active precision evidence hits rows",
)


class _Head(_HeadFields):
    """One output's adaptive head. That of `streaming`, with all outputs, has no holder."""

    def __new__(cls, *arrays: Any) -> Any:
        head = super().__new__(cls, *arrays)
        if head.anchor.ndim == 1:
            return head
        return stored.read(
            stored.from_format_1({k: np.asarray(v) for k, v in head._asdict().items()})
        )


class _Marginal:
    """Turns into today's `Marginal`."""

    def __setstate__(self, old: dict[str, Any]) -> None:
        link = format_1.link(old["offset"])
        marginal = Marginal(
            location=old["location"],
            scale=old["scale"],
            epistemic_share=old["epistemic_share"],
            shape=Shape(Family.of(**format_1.family()), old["shape"]),
            link=None if link is None else LogLink(**link),
        )
        vars(self).update(vars(marginal))
        self.__class__ = Marginal  # type: ignore[assignment]


def _tuple_of(fields: str) -> type:
    return namedtuple("Record", fields)


_STAND_INS = {
    "jaxregress.core.adaptive.State": _Head,
    "jaxregress.core.gram.Cholesky": _tuple_of("factor projected"),
    "jaxregress.core.head.Factored": _tuple_of("centre weights root noise_variance"),
    "jaxregress.tabular.adaptation.Adaptation": _tuple_of("head shape waiting"),
    "jaxregress.tabular.calibration.Calibration": _tuple_of("level typical power trust low high"),
    "jaxregress.tabular.categories.Category": _Fields,
    "jaxregress.tabular.distribution.Marginal": _Marginal,
    "jaxregress.tabular.encoding.Encoder": _Fields,
    "jaxregress.tabular.ensemble.Ensemble": _Fields,
    "jaxregress.tabular.table.Schema": _tuple_of("names kinds named"),
    "jaxregress.tabular.targets.TargetScale": _tuple_of("centre scale offset"),
    "torch_compat.head_state.HeadState": _Fields,
    "torch_compat.head_state.Prior": _Fields,
}


class _FindsOldClasses:
    """Mixed into an unpickler."""

    def find_class(self, module: str, name: str) -> Any:
        if stand_in := _STAND_INS.get(f"{module}.{name}"):
            return stand_in
        return super().find_class(_MOVED.get(module, module), name)  # type: ignore[misc]


class _Unpickler(_FindsOldClasses, pickle.Unpickler):
    pass


class _JoblibUnpickler(_FindsOldClasses, NumpyUnpickler):
    """It reads plain pickles too."""


def migrate_pickle(path: PathLike) -> Any:
    """Open a pickle that was written under jaxregress 0.1.

    **This is as trusting as `pickle.load`: a pickle can run any code.** Open only your own. Save
    the result again, and `pickle.load` will read it in this and later releases.

    Args:
        path: A file from `pickle.dump`, `joblib.dump` or `torch.save`.

    Returns:
        What it held, in today's classes: an estimator, a torch head, a run, a distribution, or
        anything that holds those, such as a `Pipeline` or a torch module.
    """
    data = Path(path).read_bytes()
    if data.startswith(_ZIP_START):
        import torch

        module = SimpleNamespace(__name__="pickle", Unpickler=_Unpickler, load=pickle.load)
        return torch.load(io.BytesIO(data), pickle_module=module, weights_only=False)
    with decompressed(io.BytesIO(data), str(path)) as (file, _):
        return _JoblibUnpickler(str(path), file, ensure_native_byte_order=True).load()
