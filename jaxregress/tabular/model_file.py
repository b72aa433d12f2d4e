"""The model file: safetensors arrays, and one JSON document that says where each belongs."""

import dataclasses
import hashlib
import json
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from jaxregress.core import adaptive
from jaxregress.files import PathLike, replacing
from jaxregress.tabular.adaptation import Adaptation
from jaxregress.tabular.calibration import Calibration
from jaxregress.tabular.categories import Category
from jaxregress.tabular.encoding import Encoder
from jaxregress.tabular.ensemble import Ensemble
from jaxregress.tabular.table import Schema
from jaxregress.tabular.targets import TargetScale

FORMAT = 1
MAX_BYTES = 2**31
MAX_DOCUMENT_BYTES = 50_000_000  # safetensors refuses headers of twice this

# The only types that a file can make. These names, and the types' fields, are part of the format.
_RECORDS: dict[str, Any] = {
    "adaptation": Adaptation,
    "calibration": Calibration,
    "category": Category,
    "encoder": Encoder,
    "ensemble": Ensemble,
    "head": adaptive.State,
    "schema": Schema,
    "target": TargetScale,
    "mapping": dict,
}
_NAMES = {record: name for name, record in _RECORDS.items()}


def save(path: PathLike, contents: dict[str, Any]) -> None:
    arrays: dict[str, np.ndarray] = {}
    document = json.dumps(_pack(contents, "model", arrays))
    if len(document) > MAX_DOCUMENT_BYTES or sum(a.nbytes for a in arrays.values()) > MAX_BYTES:
        raise ValueError(
            f"this model is past a file's limits: {MAX_BYTES:,} bytes of arrays, and "
            f"{MAX_DOCUMENT_BYTES:,} of names and categories"
        )
    header = {"format": FORMAT, "sha256": _digest(document, arrays), "document": document}
    with replacing(path) as scratch:
        scratch.write_bytes(safetensors.numpy.save(arrays, {"jaxregress": json.dumps(header)}))


def load(path: PathLike) -> dict[str, Any]:
    with Path(path).open("rb") as file:  # for the usual errors of a missing file or a folder
        if (size := file.seek(0, 2)) > MAX_BYTES + 2 * MAX_DOCUMENT_BYTES:
            raise ValueError(f"{path} has {size:,} bytes; a model file has at most {MAX_BYTES:,}")
    try:
        with safetensors.safe_open(path, "numpy") as opened:
            header = json.loads((opened.metadata() or {})["jaxregress"])
            if (version := header["format"]) == FORMAT:
                arrays = {name: opened.get_tensor(name) for name in opened.keys()}  # noqa: SIM118
                if header["sha256"] != _digest(header["document"], arrays):
                    raise ValueError("the checksum does not match")
                return _unpack(json.loads(header["document"]), arrays)
    except (safetensors.SafetensorError, KeyError, TypeError, ValueError) as error:
        raise ValueError(f"{path} is not a jaxregress model file, or it is damaged") from error
    raise ValueError(
        f"{path} has format {version}, from a newer jaxregress; this one reads format {FORMAT}. "
        "Upgrade jaxregress"
    )


def _digest(document: str, arrays: dict[str, np.ndarray]) -> str:
    digest = hashlib.sha256(document.encode())
    for name, array in sorted(arrays.items()):
        digest.update(f"{name} {array.dtype} {array.shape}".encode() + array.tobytes())
    return digest.hexdigest()


def _pack(value: Any, name: str, arrays: dict[str, np.ndarray]) -> Any:
    if isinstance(value, np.ndarray):
        arrays[name] = np.asarray(value, order="C")  # safetensors would scramble any other order
        return {"array": name}
    if type(value) in _NAMES:
        fields = value._asdict() if hasattr(value, "_asdict") else value
        if dataclasses.is_dataclass(value):
            fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        packed = {key: _pack(item, f"{name}.{key}", arrays) for key, item in fields.items()}
        return {_NAMES[type(value)]: packed}
    if isinstance(value, tuple | list):
        return [_pack(item, f"{name}.{i}", arrays) for i, item in enumerate(value)]
    return value.item() if isinstance(value, np.generic) else value


def _unpack(value: Any, arrays: dict[str, np.ndarray]) -> Any:
    if isinstance(value, list):
        return tuple(_unpack(item, arrays) for item in value)
    if not isinstance(value, dict):
        return value
    ((kind, fields),) = value.items()
    if kind == "array":
        return arrays[fields]
    return _RECORDS[kind](**{key: _unpack(item, arrays) for key, item in dict(fields).items()})
