"""A file of named parts, each a checksummed run of aligned blobs, and a manifest of them."""

import json
import struct
import zlib
from collections.abc import Mapping, Sequence
from typing import Any, BinaryIO, TypeAlias

import numpy as np
from numpy.typing import NDArray

from plait._errors import InvalidValueError, UnsupportedError

Blob: TypeAlias = bytes | memoryview

FORMAT = 1
MAGIC = b"\x89PLAITM\n"
_ALIGNMENT = 64
# The magic, the format, the manifest's checksum and start, and the file's size. Every format keeps
# this and the checksum after it, so that a newer file can be told from a damaged one.
_FIELDS = struct.Struct("<8sIIQQ28x")
_HEADER_BYTES = _FIELDS.size + 4


def _checksum(data: Any) -> bytes:
    return zlib.crc32(data).to_bytes(4, "little")


def _write_part(file: BinaryIO, blobs: Sequence[Blob]) -> dict[str, Any]:
    start, checksum = file.tell(), 0
    for blob in blobs:
        for piece in (blob, bytes(-len(blob) % _ALIGNMENT)):
            file.write(piece)
            checksum = zlib.crc32(piece, checksum)
    return {"start": start, "sizes": [len(blob) for blob in blobs], "crc32": checksum}


def write(file: BinaryIO, about: Mapping[str, Any], parts: Mapping[str, Sequence[Blob]]) -> None:
    """`file` must be empty. `about` is anything that JSON can hold."""
    file.write(bytes(_HEADER_BYTES))
    places = {name: _write_part(file, blobs) for name, blobs in parts.items()}
    manifest = json.dumps({**about, "parts": places}).encode()
    start = file.tell()
    file.write(manifest)
    fields = _FIELDS.pack(MAGIC, FORMAT, zlib.crc32(manifest), start, file.tell())
    file.seek(0)
    file.write(fields + _checksum(fields))


def _read_manifest(data: NDArray[np.uint8]) -> dict[str, Any]:
    header = data[:_HEADER_BYTES].tobytes()
    if not header.startswith(MAGIC[: len(header)]):
        raise InvalidValueError("it is not a saved module: it lacks the signature at its start")
    if len(header) < _HEADER_BYTES:
        raise InvalidValueError(f"it is cut short: it has {len(header)} bytes")
    fields = header[: _FIELDS.size]
    if header != fields + _checksum(fields):
        raise InvalidValueError("its header is corrupted: the checksum does not match")
    _, version, checksum, start, size = _FIELDS.unpack(fields)
    if version > FORMAT:
        raise UnsupportedError(
            f"it has format {version}, from a newer Plait; this one reads up to {FORMAT}"
        )
    if len(data) != size:
        fault = "it is cut short" if len(data) < size else "something follows its end"
        raise InvalidValueError(f"{fault}: it has {len(data):,} bytes, expected {size:,}")
    manifest = data[start:].tobytes()
    if zlib.crc32(manifest) != checksum:
        raise InvalidValueError("its manifest is corrupted: the checksum does not match")
    about: dict[str, Any] = json.loads(manifest)
    return about


class Container:
    """Reads what `write` wrote, in place. `data` must start on a cache line."""

    def __init__(self, data: NDArray[np.uint8]) -> None:
        self.data = data
        self.about = _read_manifest(data)

    def __contains__(self, name: str) -> bool:
        return name in self.about["parts"]

    def _bounds(self, name: str) -> list[int]:
        """Where each blob starts, and where the part ends."""
        part = self.about["parts"][name]
        bounds = [part["start"]]
        for size in part["sizes"]:
            bounds.append(bounds[-1] + size + -size % _ALIGNMENT)
        return bounds

    def check(self, name: str) -> None:
        """Reads all of the part, if the file has it."""
        if name not in self:
            return
        bounds = self._bounds(name)
        if zlib.crc32(self.data[bounds[0] : bounds[-1]].data) != self.about["parts"][name]["crc32"]:
            raise InvalidValueError(f"its part {name!r} is corrupted: the checksum does not match")

    def blobs(self, name: str) -> list[NDArray[np.uint8]]:
        places = zip(self._bounds(name), self.about["parts"][name]["sizes"], strict=False)
        return [self.data[start : start + size] for start, size in places]
