"""Runs clang-tidy on each C and C++ source, except those unchanged since they last passed."""

import hashlib
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

import unbuilt_sources

# From 22 on it skips the system's headers, which took two thirds of its time.
TIDY = "clang-tidy-22"


@cache
def digest(path: str) -> bytes:
    return hashlib.sha256(Path(path).read_bytes()).digest()


def settings_for(source: str) -> bytes:
    """A digest of each .clang-tidy in the folders above `source`."""
    files = (folder / ".clang-tidy" for folder in Path(source).parents)
    return b"".join(digest(str(file)) for file in files if file.exists())


def write_database(build: Path, folder: Path) -> Path:
    """The build's compile commands, and one for each source that it leaves out."""
    entries = json.loads((build / "compile_commands.json").read_text())
    built = {entry["file"] for entry in entries}
    entries += unbuilt_sources.compile_commands(built, folder / "emitted")
    database = folder / "compile_commands.json"
    database.write_text(json.dumps(entries))
    return database


def fingerprints(database: Path) -> dict[str, str]:
    """For each source file, a hash of everything that clang-tidy's verdict on it depends on."""
    commands = {entry["file"]: entry["command"] for entry in json.loads(database.read_text())}
    scan = subprocess.check_output(
        ["clang-scan-deps-19", f"--compilation-database={database}", "--format=experimental-full"]
    )
    version = subprocess.check_output([TIDY, "--version"])
    result = {}
    for unit in json.loads(scan)["translation-units"]:
        for command in unit["commands"]:
            source = command["input-file"]
            contents = b"".join(map(digest, command["file-deps"]))
            key = version + settings_for(source) + commands[source].encode() + contents
            result[source] = hashlib.sha256(key).hexdigest()
    return result


def main(build: Path) -> int:
    folder = build / "tidy"
    folder.mkdir(exist_ok=True)
    database = write_database(build, folder)
    stamps = {source: folder / key for source, key in fingerprints(database).items()}
    pending = [source for source, stamp in stamps.items() if not stamp.exists()]
    print(f"clang-tidy: {len(pending)} of {len(stamps)} files to check", flush=True)

    def check(source: str) -> bool:
        run = subprocess.run(
            [TIDY, "--quiet", "-p", folder, source], capture_output=True, text=True
        )
        if run.returncode == 0:
            stamps[source].touch()
        else:
            print(run.stdout + run.stderr, flush=True)
        return run.returncode == 0

    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        verdicts = list(pool.map(check, pending))
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
