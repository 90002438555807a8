"""Saved modules that are damaged, foreign or newer, and saves that fail."""

import json
import resource
import signal
import struct
import subprocess
import sys
import zlib

import numpy as np
import pytest

import plait
from modules import compile_function
from plait import _core

W = np.arange(64, dtype=np.float32).reshape(8, 8)
X = np.eye(8, dtype=np.float32)


@pytest.fixture(scope="module")
def module():
    return compile_function(lambda a: [a @ W], X.shape)


@pytest.fixture
def path(module, tmp_path):
    module.save(tmp_path / "net.plait")
    return tmp_path / "net.plait"


def places(content):
    """The bytes of each part, by the format that docs/saving.md gives."""
    (start,) = struct.unpack_from("<Q", content, 16)
    found = {"signature": range(8), "header": range(8, 64), "manifest": range(start, len(content))}
    for name, part in json.loads(content[start:])["parts"].items():
        size = sum(-(-size // 64) * 64 for size in part["sizes"])
        found[name] = range(part["start"], part["start"] + size)
    return found


def flip(path, position):
    content = bytearray(path.read_bytes())
    content[position] ^= 0x10
    damaged = path.with_name("damaged.plait")
    damaged.unlink(missing_ok=True)
    damaged.write_bytes(content)
    return damaged


def test_a_flipped_bit_anywhere_is_refused_with_its_place(path):
    parts = places(path.read_bytes())
    assert sum(map(len, parts.values())) == path.stat().st_size
    for name, span in parts.items():
        cause = "lacks the signature" if name == "signature" else f"{name}'? is corrupted"
        for position in {*span[:: 1 + len(span) // 64], span[-1]}:
            with pytest.raises(ValueError, match=f"cannot load '.*damaged.plait': .*{cause}"):
                plait.load_module(flip(path, position), check_weights=name.endswith("weights"))


def test_weights_are_checked_only_when_asked_or_compiled_again(path, monkeypatch):
    damaged = flip(path, places(path.read_bytes())["graph weights"][5])
    loaded = plait.load_module(damaged)
    np.testing.assert_array_equal(loaded(X), W)
    loaded.save(path)
    monkeypatch.setattr(_core, "source_digest", "another")
    for each in (damaged, path):
        with pytest.raises(plait.Error, match="'graph weights' is corrupted"):
            plait.load_module(each)


def test_a_cut_or_lengthened_file_is_refused(path):
    content = path.read_bytes()
    for size in (0, 3, 8, 63, 64, len(content) // 2, len(content) - 1):
        path.write_bytes(content[:size])
        with pytest.raises(ValueError, match=f"net.plait': it is cut short: it has {size:,} bytes"):
            plait.load_module(path)
    path.write_bytes(content + b"\n")
    with pytest.raises(ValueError, match="something follows its end"):
        plait.load_module(path)


def test_a_newer_format_is_refused(path):
    content = bytearray(path.read_bytes())
    struct.pack_into("<I", content, 8, 2)
    struct.pack_into("<I", content, 60, zlib.crc32(content[:60]))
    path.write_bytes(content)
    with pytest.raises(plait.Error, match="format 2, from a newer Plait; this one reads up to 1"):
        plait.load_module(path)


def test_what_is_no_saved_module(tmp_path):
    for source, kind, message in [
        (__file__, ValueError, "not a saved module"),
        (tmp_path / "missing", FileNotFoundError, "missing': No such file"),
        (tmp_path, OSError, "Is a directory"),
        (3, TypeError, "received int for path"),
    ]:
        with pytest.raises(kind, match=message) as caught:
            plait.load_module(source)
        assert isinstance(caught.value, plait.Error)


def test_where_nothing_can_be_saved(module, tmp_path):
    for destination, message in [
        (tmp_path / "no" / "net.plait", "its folder does not exist"),
        (tmp_path, "not a regular file"),
        (tmp_path / ("n" * 300), "too long"),
        ("a\0b", "without a null"),
        (None, "received None for path"),
    ]:
        with pytest.raises(plait.Error, match=message):
            module.save(destination)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("action", ["SIG_DFL", "SIG_IGN"])
def test_a_save_that_is_killed_or_finds_the_disk_full_leaves_the_old_file(path, action):
    """The limit on a file's size stops the save halfway, with a fatal signal or with an error."""
    old = path.read_bytes()
    program = f"""
import resource, signal, plait
x = plait.te.placeholder((8, 8), name="x")
module = plait.compile(plait.Graph([x], [x @ x]))
import plait._files, plait._saved.write
signal.signal(signal.SIGXFSZ, signal.{action})
resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
module.save("net.plait")
"""
    result = subprocess.run(
        [sys.executable, "-c", program],
        cwd=path.parent,
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_CORE, (0, 0)),
    )
    if action == "SIG_DFL":
        assert result.returncode == -signal.SIGXFSZ
    else:
        assert "cannot write 'net.plait': File too large" in result.stderr
        assert list(path.parent.iterdir()) == [path]
    assert path.read_bytes() == old


def test_a_file_that_is_replaced_keeps_its_permissions_and_its_links(module, path):
    path.chmod(0o600)
    link = path.with_name("link")
    link.symlink_to(path)
    module.save(link)
    assert link.is_symlink() and path.stat().st_mode & 0o777 == 0o600
