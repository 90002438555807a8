"""Saved modules that are damaged, foreign or newer, and saves that fail."""

import json
import os
import pickle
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
from plait._files import replacing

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


@pytest.mark.parametrize("mmap", [False, True])
def test_a_flipped_bit_anywhere_is_refused_with_its_place(path, mmap):
    parts = places(path.read_bytes())
    assert sum(map(len, parts.values())) == path.stat().st_size
    for name, span in parts.items():
        cause = "lacks the signature" if name == "signature" else f"{name}'? is corrupted"
        for position in {*span[:: 1 + len(span) // 64], span[-1]}:
            with pytest.raises(ValueError, match=f"cannot load '.*damaged.plait': .*{cause}"):
                plait.load_module(flip(path, position), mmap=mmap)


def test_a_damaged_pickle_is_refused(module):
    content = bytearray(pickle.dumps(module))
    content[content.index(W.tobytes()) + 5] ^= 1
    with pytest.raises(
        ValueError, match=r"cannot load the pickled module: .*weights' is corrupted"
    ):
        pickle.loads(content)


def test_unchecked_weights_are_checked_when_compiled_again(path, monkeypatch):
    with pytest.raises(plait.Error, match="'code' is corrupted"):
        plait.load_module(flip(path, places(path.read_bytes())["code"][5]), check_weights=False)
    damaged = flip(path, places(path.read_bytes())["graph weights"][5])
    loaded = plait.load_module(damaged, check_weights=False)
    assert np.count_nonzero(loaded(X) != W) == 1
    loaded.save(path)
    monkeypatch.setattr(_core, "source_digest", "another")
    for each in (damaged, path):
        with pytest.raises(plait.Error, match="'graph weights' is corrupted"):
            plait.load_module(each, check_weights=False)


@pytest.mark.parametrize("mmap", [False, True])
def test_a_cut_or_lengthened_file_is_refused(path, mmap):
    content = path.read_bytes()
    for size in (0, 3, 8, 63, 64, len(content) // 2, len(content) - 1):
        path.write_bytes(content[:size])
        with pytest.raises(ValueError, match=f"net.plait': it is cut short: it has {size:,} bytes"):
            plait.load_module(path, mmap=mmap)
    path.write_bytes(content + b"\n")
    with pytest.raises(ValueError, match="something follows its end"):
        plait.load_module(path, mmap=mmap)


def test_a_file_that_is_cut_while_it_is_read_is_refused(path, monkeypatch):
    read = os.preadv
    monkeypatch.setattr(os, "preadv", lambda *where: os.truncate(path, 99) or read(*where))
    with pytest.raises(ValueError, match="cut short while it was being read"):
        plait.load_module(path)


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    """Its weights are read in several chunks."""
    path, table = tmp_path_factory.mktemp("large") / "net.plait", np.arange(2.5e6, dtype=np.float32)
    compile_function(lambda a: [a * table], table.shape).save(path)
    return path, table


def test_large_weights_are_read_and_checked_to_their_ends(large):
    path, table = large
    module = plait.load_module(path)
    for each in (module, pickle.loads(pickle.dumps(module))):
        np.testing.assert_array_equal(each(np.ones_like(table)), table)
    span = places(path.read_bytes())["graph weights"]
    for position in (span[0], span[len(span) // 2], span[-1]):
        with pytest.raises(ValueError, match="'graph weights' is corrupted"):
            plait.load_module(flip(path, position))


def test_large_weights_load_while_python_exits_and_starts_no_threads(large):
    program = (
        "import atexit, sys, plait; atexit.register(lambda: print(plait.load_module(sys.argv[1])))"
    )
    result = subprocess.run(
        [sys.executable, "-c", program, large[0]], capture_output=True, text=True
    )
    assert result.stdout.startswith("Module("), result.stderr


def test_a_newer_format_is_refused(path):
    content = bytearray(path.read_bytes())
    struct.pack_into("<I", content, 8, 3)
    struct.pack_into("<I", content, 60, zlib.crc32(content[:60]))
    path.write_bytes(content)
    with pytest.raises(plait.Error, match="format 3, from a newer Plait; this one reads up to 2"):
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


# As on NFS: without this flag, opening the folder for writing fails.
NO_UNNAMED_FILES = "os.O_TMPFILE = 0"
SAVE = "module.save('net.plait')"


def stop_halfway(folder, action, call, first=""):
    """The limit on a file's size stops the call, with a fatal signal or with an error."""
    program = f"""
import os, resource, signal, sys, plait
sys.dont_write_bytecode = True
x = plait.te.placeholder((8, 8), name="x")
graph = plait.Graph([x], [x @ x])
module = plait.compile(graph)
{first}
signal.signal(signal.SIGXFSZ, signal.{action})
resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
{call}
"""
    return subprocess.run(
        [sys.executable, "-c", program],
        cwd=folder,
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_CORE, (0, 0)),
    )


@pytest.mark.parametrize("first", ["", NO_UNNAMED_FILES])
def test_a_save_that_finds_the_disk_full_leaves_only_the_old_file(path, first):
    old = path.read_bytes()
    result = stop_halfway(path.parent, "SIG_IGN", SAVE, first)
    assert "cannot write 'net.plait': File too large" in result.stderr
    assert list(path.parent.iterdir()) == [path] and path.read_bytes() == old


def test_a_save_that_is_killed_leaves_only_the_old_file(path):
    try:
        os.close(os.open(path.parent, os.O_TMPFILE | os.O_WRONLY))
    except OSError:
        pytest.skip("this file system has no unnamed files")
    old = path.read_bytes()
    assert stop_halfway(path.parent, "SIG_DFL", SAVE).returncode == -signal.SIGXFSZ
    assert list(path.parent.iterdir()) == [path] and path.read_bytes() == old


@pytest.mark.parametrize(
    ("call", "first"),
    [
        (SAVE, NO_UNNAMED_FILES),
        ("plait.emit(graph, '.')", ""),
        ("plait.compile(graph, 'c')", "os.environ['TMPDIR'] = '.'"),
    ],
)
def test_the_next_save_removes_what_a_killed_process_left(module, path, call, first):
    old = path.read_bytes()
    assert stop_halfway(path.parent, "SIG_DFL", call, first).returncode == -signal.SIGXFSZ
    assert len(list(path.parent.iterdir())) == 2 and path.read_bytes() == old
    module.save(path.with_name("other"))
    assert sorted(path.parent.iterdir()) == [path, path.with_name("other")]


def test_a_save_leaves_alone_the_user_s_folders_and_saves_in_progress(
    module, tmp_path, monkeypatch
):
    monkeypatch.setattr(os, "O_TMPFILE", 0)
    (tmp_path / ".plait-models").mkdir()
    with replacing(tmp_path / "slow") as file:
        module.save(tmp_path / "quick")
        file.write(b"whole")
    assert sorted(path.name for path in tmp_path.iterdir()) == [".plait-models", "quick", "slow"]
    assert (tmp_path / "slow").read_bytes() == b"whole"


def test_a_save_needs_no_links(module, path, monkeypatch):
    def forbid(*_, **__):
        raise PermissionError

    monkeypatch.setattr(os, "link", forbid)
    module.save(path.with_name("copy"))
    assert path.with_name("copy").read_bytes() == path.read_bytes()


def test_a_file_that_is_replaced_keeps_its_permissions_and_its_links(module, path):
    path.chmod(0o600)
    link = path.with_name("link")
    link.symlink_to(path)
    module.save(link)
    assert link.is_symlink() and path.stat().st_mode & 0o777 == 0o600
