"""A file of named parts, each a checksummed run of aligned blobs, and a manifest of them."""

import json
import struct
import zlib
from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import Any, BinaryIO, TypeAlias

from plait._errors import InvalidValueError, UnsupportedError
from plait._file_kinds import SAVED_MODULE_MAGIC as MAGIC
from plait._saved.fetch import Bytes, Fetch, Fetched

Blob: TypeAlias = bytes | memoryview

FORMAT = 2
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


def write(
    file: BinaryIO,
    about: Mapping[str, Any],
    parts: Mapping[str, Sequence[Blob]],
    version: int = FORMAT,
) -> None:
    """`file` must be empty. `about` is anything that JSON can hold."""
    file.write(bytes(_HEADER_BYTES))
    places = {name: _write_part(file, blobs) for name, blobs in parts.items()}
    manifest = json.dumps({**about, "parts": places}).encode()
    start = file.tell()
    file.write(manifest)
    fields = _FIELDS.pack(MAGIC, version, zlib.crc32(manifest), start, file.tell())
    file.seek(0)
    file.write(fields + _checksum(fields))


def _read_header(header: bytes, file_size: int) -> tuple[int, int]:
    """The manifest's start and checksum."""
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
    if file_size != size:
        fault = "it is cut short" if file_size < size else "something follows its end"
        raise InvalidValueError(f"{fault}: it has {file_size:,} bytes, expected {size:,}")
    return start, checksum


def _bounds(sizes: Sequence[int]) -> list[int]:
    """Where in a part each blob starts, and where the part ends."""
    return [0, *accumulate(size + -size % _ALIGNMENT for size in sizes)]


class Container:
    """Reads what `write` wrote. Each part is fetched apart, so one that is not kept is freed."""

    def __init__(self, size: int, fetch: Fetch) -> None:
        self._header = fetch(0, min(size, _HEADER_BYTES)).data.tobytes()
        start, checksum = _read_header(self._header, size)
        self._manifest = fetch(start, size - start).data.tobytes()
        if zlib.crc32(self._manifest) != checksum:
            raise InvalidValueError("its manifest is corrupted: the checksum does not match")
        self.about: dict[str, Any] = json.loads(self._manifest)
        self._parts = {
            name: fetch(part["start"], _bounds(part["sizes"])[-1])
            for name, part in self.about["parts"].items()
        }

    def __contains__(self, name: str) -> bool:
        return name in self._parts

    def check(self, name: str) -> None:
        if name not in self:
            return
        data, checksum = self._parts[name]
        if checksum is None:
            checksum = zlib.crc32(data.data)
            self._parts[name] = Fetched(data, checksum)
        if checksum != self.about["parts"][name]["crc32"]:
            raise InvalidValueError(f"its part {name!r} is corrupted: the checksum does not match")

    def blobs(self, name: str) -> list[Bytes]:
        sizes = self.about["parts"][name]["sizes"]
        places = zip(_bounds(sizes), sizes, strict=False)
        return [self._parts[name].data[start : start + size] for start, size in places]

    def pieces(self) -> list[Blob]:
        """The whole file, in order."""
        return [self._header, *(data.data for data, _ in self._parts.values()), self._manifest]
