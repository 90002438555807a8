"""Checks that a wheel is small, complete and self-contained, and hides what it links in."""

import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from zipfile import ZipFile

ROOT = Path(__file__).resolve().parents[1]
LIMIT_BYTES = 40_000_000
SYSTEM_LIBRARY = re.compile(r"(lib(c|m|dl|rt|pthread|gcc_s|stdc\+\+|z)|ld-linux[-\w]*)\.so\.\d+")
# Those that NOTICE lists.
BUNDLED_LIBRARY = re.compile(r"lib(fmt|zstd)-[0-9a-f]+\.so[.\d]*")


def output_of(*command: str | Path) -> str:
    return subprocess.check_output(command, cwd=ROOT, text=True)


def missing_files(unpacked: Path) -> Iterator[str]:
    for source in output_of("git", "ls-files", "python/plait").splitlines():
        if (ROOT / source).exists() and not (unpacked / source.removeprefix("python/")).exists():
            yield f"{source} is missing"
    for pattern in (
        "*.data/data/share/cmake/PlaitModel/PlaitModelConfig.cmake",
        "*.dist-info/licenses/LICENSE",
        "*.dist-info/licenses/NOTICE",
        "*.dist-info/licenses/third-party/llvm.txt",
        "*.dist-info/licenses/third-party/libstdc++.txt",
    ):
        if not any(unpacked.glob(pattern)):
            yield f"{pattern} is missing"


def library_problems(unpacked: Path) -> Iterator[str]:
    bundled = {path.name for path in unpacked.glob("plait.libs/*")}
    for name in bundled:
        if not BUNDLED_LIBRARY.fullmatch(name):
            yield f"{name} is bundled, but NOTICE does not list it"
    for path in unpacked.rglob("*.so*"):
        needed = re.findall(r"\(NEEDED\).*\[(.+)\]", output_of("readelf", "--dynamic", path))
        for name in needed:
            if name not in bundled and not SYSTEM_LIBRARY.fullmatch(name):
                yield f"{path.name} needs {name} from the system"


def symbol_problems(unpacked: Path) -> Iterator[str]:
    [extension] = unpacked.glob("plait/_core.*.so")
    symbols = output_of("nm", "--dynamic", extension)
    if leaked := re.findall(r"\S*llvm\S*", symbols, re.IGNORECASE):
        yield f"{extension.name} shares {len(leaked)} of LLVM's symbols, such as {leaked[0]}"
    # The system's libstdc++ is in the same process, and the two must not share their state.
    if runtime := re.findall(r"__cxa_throw|__gxx_personality_v0|_ZNSt6locale\w+", symbols):
        yield f"{extension.name} shares libstdc++'s {runtime[0]}"
    if ".symtab" in output_of("readelf", "--sections", extension):
        yield f"{extension.name} is not stripped"


def main(wheel: Path) -> int:
    with tempfile.TemporaryDirectory() as folder, ZipFile(wheel) as archive:
        archive.extractall(folder)
        checks = (missing_files, library_problems, symbol_problems)
        problems = [problem for check in checks for problem in check(Path(folder))]
    size = wheel.stat().st_size
    if size >= LIMIT_BYTES:
        problems.append(f"it has {size:,} bytes, expected under {LIMIT_BYTES:,}")
    for problem in problems or [f"{size / 1e6:.1f} MB, self-contained, with LLVM hidden"]:
        print(f"{wheel}: {problem}")
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
