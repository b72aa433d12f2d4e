"""A document as bytes: safetensors arrays, and JSON that says where each belongs.

A document is made of dicts, lists, arrays and JSON's plain values. This envelope is the same in
every format.
"""

import hashlib
import io
import json
from functools import cache
from typing import Any, BinaryIO

import numpy as np
import safetensors
import safetensors.numpy

from jaxregress.core.migration import Record, check_format

MAX_BYTES = 2**31
MAX_DOCUMENT_BYTES = 50_000_000
_MAX_HEADER_BYTES = 2 * MAX_DOCUMENT_BYTES  # safetensors' own limit
_LENGTH_BYTES = 8  # a safetensors file starts with the length of its header
_DAMAGE = safetensors.SafetensorError, KeyError, TypeError, ValueError

_dtype_name = cache(str)  # NumPy takes longer to spell a dtype than to hash a small array


def pack(document: Record, version: int) -> bytes:
    """The bytes of a file that holds this document."""
    arrays: dict[str, np.ndarray] = {}
    text = json.dumps(_without_arrays(document, "model", arrays))
    if len(text) > MAX_DOCUMENT_BYTES or sum(a.nbytes for a in arrays.values()) > MAX_BYTES:
        raise ValueError(
            f"this is past a file's limits: {MAX_BYTES:,} bytes of arrays, and "
            f"{MAX_DOCUMENT_BYTES:,} of names and categories"
        )
    envelope = {"format": version, "sha256": _digest(text, arrays), "document": text}
    return safetensors.numpy.save(arrays, {"jaxregress": json.dumps(envelope)})


def unpack(file: BinaryIO, name: str, newest: int, kind: str = "model") -> tuple[Record, int]:
    """The document in a file, and its format, which may be no later than `newest`."""
    if (size := file.seek(0, io.SEEK_END)) > MAX_BYTES + _MAX_HEADER_BYTES:
        raise ValueError(f"{name} has {size:,} bytes; a {kind} file has at most {MAX_BYTES:,}")
    refusal = f"{name} is not a jaxregress {kind} file, or it is damaged"
    try:
        envelope = _envelope(file)
        stated = envelope["format"]
    except _DAMAGE as error:
        raise ValueError(refusal) from error
    version = check_format(name, stated, newest)
    try:
        return _document(file, envelope), version
    except _DAMAGE as error:
        raise ValueError(refusal) from error


def _envelope(file: BinaryIO) -> Record:
    """Only the header is read, so that a large file of another kind is refused at once."""
    file.seek(0)
    length = int.from_bytes(file.read(_LENGTH_BYTES), "little")
    if length > _MAX_HEADER_BYTES:
        raise ValueError("it has no safetensors header")
    return json.loads(json.loads(file.read(length))["__metadata__"]["jaxregress"])


def _document(file: BinaryIO, envelope: Record) -> Record:
    file.seek(0)
    arrays = safetensors.numpy.load(file.read())
    if envelope["sha256"] != _digest(envelope["document"], arrays):
        raise ValueError("the checksum does not match")

    def with_array(value: Record) -> Any:
        refers = value.keys() == {"array"} and isinstance(value["array"], str)
        return arrays.get(value["array"], value) if refers else value

    return json.loads(envelope["document"], object_hook=with_array)


def _digest(text: str, arrays: dict[str, np.ndarray]) -> str:
    digest = hashlib.sha256(text.encode())
    for name, array in sorted(arrays.items()):
        digest.update(f"{name} {_dtype_name(array.dtype)} {array.shape}".encode())
        digest.update(array.data)
    return digest.hexdigest()


def _without_arrays(value: Any, name: str, arrays: dict[str, np.ndarray]) -> Any:
    """Move the arrays to `arrays`, named by their path, and leave references."""
    if isinstance(value, np.ndarray):
        arrays[name] = np.asarray(value, order="C")  # safetensors would scramble any other order
        return {"array": name}
    if isinstance(value, dict):
        return {key: _without_arrays(item, f"{name}.{key}", arrays) for key, item in value.items()}
    if isinstance(value, tuple | list):
        return [_without_arrays(item, f"{name}.{i}", arrays) for i, item in enumerate(value)]
    return value.item() if isinstance(value, np.generic) else value
