"""Builds what `plait.emit` wrote, and runs it in a small C program."""

import re
import subprocess
from pathlib import Path

import numpy as np

STRICT = ["-std=c99", "-Wall", "-Wextra", "-pedantic", "-Werror"]
SANITIZERS = ["-fsanitize=address,undefined,float-cast-overflow", "-fno-sanitize-recover=all"]
HARNESS = Path(__file__).with_name("emit_harness.c")


def execute(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", **options)
    assert done.returncode == 0, f"{command}\n{done.stdout}{done.stderr}"
    return done.stdout


def macros(header):
    """The header's numbers, by their names without the model's prefix."""
    pairs = re.findall(rf"^#define {header.stem.upper()}_(\w+) (\d+)$", header.read_text(), re.M)
    return {name: int(value) for name, value in pairs}


def compile_strictly(source, compiler, *flags):
    """Returns the object file. Any warning fails."""
    path = source.with_name(f"{compiler}.o")
    execute(compiler, *STRICT, *flags, "-c", source, "-o", path)
    return path


def writable_bytes(path):
    sections = re.findall(r"^\.t?(?:data|bss)\S*\s+(\d+)", execute("size", "-A", path), re.M)
    return sum(map(int, sections))


def undefined_symbols(path):
    return {line.split()[-1] for line in execute("nm", "--undefined-only", path).splitlines()}


def memory_outside_the_arena(source, compiler, level):
    """Writable statics, plus a bound on the stack: the largest frame at each depth of call."""
    path = compile_strictly(source, compiler, level, "-fstack-usage")
    assert not undefined_symbols(path) & {"malloc", "calloc", "realloc", "aligned_alloc"}
    depths = [r"net_run.*", r"share", r"step\d+(\..*)?", r"do_.*|step.*", r".*"]
    largest = dict.fromkeys(depths, 0)
    for line in path.with_suffix(".su").read_text().splitlines():
        place, size, kind = line.split("\t")
        assert kind != "dynamic" or compiler != "gcc", line
        depth = next(depth for depth in depths if re.fullmatch(depth, place.split(":")[-1]))
        largest[depth] = max(largest[depth], int(size))
    return writable_bytes(path) + sum(largest.values())


class Program:
    """The harness, linked with the model "net" in `folder`."""

    def __init__(self, folder, compiler="gcc", flags=("-O1", *SANITIZERS)):
        self.folder = folder
        self.macros = macros(folder / "net.h")
        model = next(path for path in (folder / "net.c", folder / "net.o") if path.exists())
        self.path = folder / "harness"
        execute(compiler, *STRICT, *flags, "-I", folder, HARNESS, model, "-lm", "-o", self.path)

    def run(self, inputs, like, share=False):
        """Returns the outputs, shaped as `like`. Sets `status` and `inputs_afterwards`.

        With `share`, each output that can be in an input's memory is given that address.
        """
        facts = self.macros
        assert [x.nbytes for x in inputs] == self._sizes("INPUT")
        assert [x.nbytes for x in like] == self._sizes("OUTPUT")
        arguments = [str(size) for size in self._sizes("INPUT")]
        for i, size in enumerate(self._sizes("OUTPUT")):
            host = facts.get(f"OUTPUT{i}_SHARES_INPUT", -1) if share else -1
            arguments += [str(size), str(host), str(facts.get(f"OUTPUT{i}_SHARES_OFFSET", 0))]
        data = b"".join(x.tobytes() for x in inputs)
        done = subprocess.run([self.path, *arguments], input=data, capture_output=True)
        assert (done.returncode, done.stderr.decode(errors="replace")) == (0, "")
        arrays, offset = [], 0
        for x in [np.zeros((), np.intc), *inputs, *like]:
            arrays.append(np.frombuffer(done.stdout, x.dtype, x.size, offset).reshape(x.shape))
            offset += x.nbytes
        self.status = int(arrays[0])
        self.inputs_afterwards = arrays[1 : 1 + len(inputs)]
        return arrays[1 + len(inputs) :]

    def _sizes(self, kind):
        return [self.macros[f"{kind}{i}_BYTES"] for i in range(self.macros[f"{kind}_COUNT"])]
