"""Builds what `plait.emit` wrote, and runs it in a small C program."""

import re
import subprocess
from pathlib import Path

import numpy as np

import plait
from conftest import require_tools
from plait import te

GCC, CLANG = COMPILERS = ["gcc", "clang-19"]
WARNINGS = ["-Wall", "-Wextra", "-pedantic", "-Werror"]
STRICT = ["-std=c99", *WARNINGS]
SANITIZERS = ["-fsanitize=address,undefined,float-cast-overflow", "-fno-sanitize-recover=all"]
HARNESS = Path(__file__).with_name("emit_harness.c")
IN_ITSELF, IN_ARENA = -1, -2


def graph_of(function, *arrays):
    """`function` of inputs x0, x1... that are like the arrays."""
    inputs = [te.placeholder(a.shape, a.dtype, f"x{i}") for i, a in enumerate(arrays)]
    return plait.Graph(inputs, function(*inputs))


def execute(*command, **options):
    require_tools(command[0])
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


def symbols(path, *options):
    return {line.split()[-1] for line in execute("nm", *options, path).splitlines()}


def memory_outside_the_arena(source, compiler, level):
    """Writable statics, plus a bound on the stack: the largest frame at each depth of call."""
    path = compile_strictly(source, compiler, level, "-fstack-usage")
    assert not symbols(path, "--undefined-only") & {"malloc", "calloc", "realloc", "aligned_alloc"}
    depths = [r"net_run.*", r"share", r"step\d+(\..*)?", r"do_.*|step.*", r".*"]
    largest = dict.fromkeys(depths, 0)
    for line in path.with_suffix(".su").read_text().splitlines():
        place, size, kind = line.split("\t")
        assert kind != "dynamic" or compiler != GCC, line
        depth = next(depth for depth in depths if re.fullmatch(depth, place.split(":")[-1]))
        largest[depth] = max(largest[depth], int(size))
    return writable_bytes(path) + sum(largest.values())


class Program:
    """The harness, linked with the model "net" in `folder`."""

    def __init__(self, folder, compiler=GCC, flags=("-O1", *SANITIZERS), emulator=()):
        self.folder = folder
        self.emulator = emulator
        self.macros = macros(folder / "net.h")
        model = next(path for path in (folder / "net.c", folder / "net.o") if path.exists())
        mapping = [*folder.glob("net_weights.c"), *folder.glob("net_error.c")]
        self.path = folder / "harness"
        flags = [*STRICT, *flags, f"-DSKEW={int(SANITIZERS[0] not in flags)}", "-I", folder]
        execute(compiler, *flags, HARNESS, model, *mapping, "-lm", "-o", self.path)

    def run(self, inputs, like, share=False, pool=True, sizes=None):
        """Returns the outputs, shaped as `like`. Sets `status`, `launches` and `inputs_afterwards`.

        With `share`, each output that can be in an input's memory is given that address.
        `sizes` has the free dimensions. `shapes` is set to those that the run wrote, by output.
        """
        arguments = [*self._place("INPUT", inputs, False), *self._place("OUTPUT", like, share)]
        # Looking for leaks is most of a short run, and the model calls no allocator.
        environment = {"ASAN_OPTIONS": "detect_leaks=0"} | ({} if pool else {"NO_POOL": "1"})
        environment["WEIGHTS"] = str(self.folder / "net.weights")
        slots = [-1] * self.macros.get("SIZE_SLOTS", 0)
        for name, size in (sizes or {}).items():
            slots[self.macros[f"SLOT_OF_{name.upper()}"]] = size
        environment["SIZES"] = " ".join(map(str, slots))
        done = subprocess.run(
            [*self.emulator, self.path, *map(str, arguments)],
            input=b"".join(x.tobytes() for x in inputs),
            env=environment,
            capture_output=True,
        )
        assert (done.returncode, done.stderr) == (0, b""), done.stderr.decode(errors="replace")
        arrays, offset = [], 0
        for x in [np.zeros(2, np.intc), *inputs, *like, np.int64(slots)]:
            arrays.append(np.frombuffer(done.stdout, x.dtype, x.size, offset).reshape(x.shape))
            offset += x.nbytes
        slots, self.shapes = arrays.pop().tolist(), {}
        for i in range(len(like)):
            if (first := self.macros.get(f"OUTPUT{i}_SHAPE_SLOT")) is not None:
                self.shapes[i] = tuple(slots[first : first + self.macros[f"OUTPUT{i}_RANK"]])
        self.status, self.launches = arrays[0].tolist()
        self.inputs_afterwards = arrays[1 : 1 + len(inputs)]
        return arrays[1 + len(inputs) :]

    def run_at(self, sizes, inputs, like, **options):
        """A run that must succeed, and write back the shapes of `like`."""
        results = self.run(inputs, like, sizes=sizes, **options)
        assert self.status == 0, f"net_run returned {self.status} at {sizes}"
        for i, x in enumerate(like):
            most = self.macros[f"OUTPUT{i}_BYTES"]
            assert x.nbytes <= most if i in self.shapes else x.nbytes == most, f"output {i}"
            assert self.shapes.get(i, x.shape) == x.shape, f"output {i} is {self.shapes[i]}"
        return results

    def room_for_outputs(self):
        """What stands for `like` where the shapes are not known."""
        count = self.macros["OUTPUT_COUNT"]
        return [np.empty(self.macros[f"OUTPUT{i}_BYTES"], np.uint8) for i in range(count)]

    def _place(self, kind, arrays, share):
        """The harness's arguments for these ports."""
        facts = self.macros
        assert len(arrays) == facts[f"{kind}_COUNT"]
        for i, array in enumerate(arrays):
            port = f"{kind}{i}"
            assert array.nbytes == facts[f"{port}_BYTES"] or "SIZE_SLOTS" in facts
            yield from (array.nbytes, facts[f"{port}_ALIGN"])
            if f"{port}_OFFSET" in facts:
                yield from (IN_ARENA, facts[f"{port}_OFFSET"])
            elif share and f"{port}_SHARES_INPUT" in facts:
                yield from (facts[f"{port}_SHARES_INPUT"], facts[f"{port}_SHARES_OFFSET"])
            else:
                yield from (IN_ITSELF, 0)


def sanitized(folder):
    """Code for free dimensions is long, and GCC takes 3 times as long to sanitize it."""
    return Program(folder, CLANG, ["-O0", *SANITIZERS])
