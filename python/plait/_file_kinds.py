"""Tells what a file is from its first bytes, since its name may be anything."""

import re

START_BYTES = 512
SAVED_MODULE_MAGIC = b"\x89PLAITM\n"

_UNPACK = "unpack it first"
_EXPORT = "export the model to ONNX or TFLite"
# Each is a pattern, what such a file is, and what to do about it.
_OTHER_KINDS = (
    (rb".{4}ORTM", "in ONNX Runtime's .ort format", "use the .onnx file that it was made from"),
    (rb".{4}ET\d\d", "an ExecuTorch program", _EXPORT),
    (rb"\x1f\x8b", "compressed with gzip", _UNPACK),
    (rb"BZh\d", "compressed with bzip2", _UNPACK),
    (rb"\xfd7zXZ\0", "compressed with xz", _UNPACK),
    (rb"\x28\xb5\x2f\xfd", "compressed with zstd", _UNPACK),
    (rb".{257}ustar", "a tar archive", _UNPACK),
    (
        rb"PK\x03\x04",
        "a zip archive",
        f"{_UNPACK}; name it .pt2 if torch.export.save wrote it and you trust it; or {_EXPORT}",
    ),
    (rb"\x89HDF", "an HDF5 file, such as Keras writes", _EXPORT),
    (rb"\x80[\x02-\x05]", "a pickle", _EXPORT),
    (rb"GGUF", "a GGUF file", _EXPORT),
    (rb'.{4}\0{4}\{"', "a safetensors file", _EXPORT),
    (rb"\x93NUMPY", "a NumPy array", "the command line takes those with --input"),
    (rb"(?i)\s*<(!doctype )?html", "a web page", "download the file that it links to"),
    (
        rb"\xff\xfe|\xfe\xff|[^\0-\x08\x0e-\x1f]{8,}\Z",
        "text",
        "if that is one of ONNX's text formats, onnx.load and onnx.save convert it to binary",
    ),
)


def starts_as_tflite(start: bytes) -> bool:
    return start[4:8] == b"TFL3"


def starts_as_onnx(start: bytes) -> bool:
    """Protobuf writes fields in order, and a model's first is its IR version, which is not 0."""
    return re.match(rb"\x08[^\0]", start) is not None


def other_kind(start: bytes) -> str | None:
    """What a file that could not be read as a model is instead, if known, and the remedy."""
    for pattern, kind, remedy in _OTHER_KINDS:
        if re.match(pattern, start[:START_BYTES], re.DOTALL):
            return f"it is {kind} ({remedy})"
    return None if start else "it is empty"
