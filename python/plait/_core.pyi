from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, ClassVar, NoReturn, Self, TypeAlias

import numpy as np
import numpy.typing as npt

# The extension imports this too, to make a length that is not a number.
from plait._dim import Dim

_Array: TypeAlias = npt.NDArray[Any]
_Ints: TypeAlias = Sequence[int]
_Length: TypeAlias = int | Dim
_Port: TypeAlias = tuple[str, tuple[int | str, ...], np.dtype[Any], int | None]
_Intermediate: TypeAlias = tuple[str, str, int, str]
_Plan: TypeAlias = tuple[list[_Port], list[_Port], dict[str, Any], list[_Intermediate], str]
_Outlined: TypeAlias = tuple[str, str, list[_Length], np.dtype[Any], list[int], bool]

version: str
source_digest: str

class _Enum:
    __members__: ClassVar[dict[str, Self]]
    name: str

# Expressions, tensors and graphs

class Reducer(_Enum):
    sum: ClassVar[Reducer]
    prod: ClassVar[Reducer]
    min: ClassVar[Reducer]
    max: ClassVar[Reducer]

class Expr:
    dtype: np.dtype[Any]
    def cast(self, dtype: str, /) -> Expr: ...

class Var:
    value: Expr
    def __init__(self, name: str, extent: _Length, /) -> None: ...

class Tensor:
    id: int
    name: str
    shape: list[_Length]
    dtype: np.dtype[Any]
    is_input: bool
    is_of_sizes: bool
    quantization: tuple[float, int] | None

class Graph:
    def __init__(self, inputs: list[Tensor], outputs: list[tuple[str, Tensor]], /) -> None: ...
    def add_variable(self, current: Tensor, next: Tensor, initial: _Array, /) -> None: ...
    def outputs(self) -> dict[str, Tensor]: ...

def literal(value: _Array, /) -> Expr: ...
def reduce(reducer: Reducer, axes: list[Var], body: Expr, /) -> Expr: ...
def element(tensor: Tensor, subscripts: list[Expr], /) -> Expr: ...
def placeholder(name: str, dtype: str, shape: Sequence[_Length], /) -> Tensor: ...
def constant(name: str, values: _Array, /) -> Tensor: ...
def compute(name: str, axes: list[Var], body: Expr, /) -> Tensor: ...
def rename(tensor: Tensor, name: str, /) -> Tensor: ...
def constant_value(tensor: Tensor, /) -> _Array | None: ...
def inputs_of(tensor: Tensor, /) -> list[Tensor]: ...
def interpret(graph: Graph, arrays: list[_Array], /) -> list[_Array]: ...

# Free dimensions

class Length:
    def name(self) -> str | None: ...

class lengths:
    given: Callable[[str], Dim]
    add: Callable[[_Length, _Length], _Length]
    multiply: Callable[[_Length, _Length], _Length]
    floor_divide: Callable[[_Length, _Length], _Length]
    remainder: Callable[[_Length, _Length], _Length]
    minimum: Callable[[_Length, _Length], _Length]
    maximum: Callable[[_Length, _Length], _Length]
    are_same: Callable[[_Length, _Length], bool]
    is_never_negative: Callable[[_Length], bool]
    as_expr: Callable[[_Length], Expr]
    refuse: Callable[[_Length, str], NoReturn]

class Bound:
    def __init__(self, most: int, usual: int, /) -> None: ...

def ports_of(graph: Graph, /) -> tuple[list[_Port], list[_Port], list[_Port]]: ...
def sizes_in(graph: Graph, /) -> list[tuple[str, bool, bool]]: ...
def sizes_behind(tensor: Tensor, /) -> list[str]: ...
def largest_bytes(graph: Graph, bounds: dict[str, Bound], /) -> float: ...

# The operator library, in a submodule. `_ops/library.pyi` has its signatures.

ops: Any

# TFLite's integer operators, in a submodule

class quantized:
    SUM_FRACTION_BITS: ClassVar[int]

    class Operand:
        def __init__(self, values: Tensor, zero_point: int, /) -> None: ...

    class Result:
        def __init__(self, dtype: str, zero_point: int, low: int, high: int, /) -> None: ...

    class Filters:
        def __init__(self, weights: _Array, bias: _Array, multipliers: list[float], /) -> None: ...

    class SumMultipliers:
        def __init__(self, left: float, right: float, result: float, bits: int, /) -> None: ...

    conv: Callable[[Operand, Filters, list[Any], Result], Tensor]
    depthwise_conv: Callable[[Operand, Filters, list[Any], Result], Tensor]
    fully_connected: Callable[[Operand, Filters, Result], Tensor]
    avg_pool: Callable[[Tensor, _Ints, list[Any], Result], Tensor]
    resize: Callable[[Tensor, int, int, Any], Tensor]
    mean: Callable[[Operand, _Ints, bool, float, Result], Tensor]
    add: Callable[[Operand, Operand, SumMultipliers, Result], Tensor]
    subtract: Callable[[Operand, Operand, SumMultipliers, Result], Tensor]
    multiply: Callable[[Operand, Operand, float, Result], Tensor]
    requantize: Callable[[Operand, float, Result], Tensor]
    softmax: Callable[[Tensor, float, bool], Tensor]
    logistic: Callable[[Operand, float], Tensor]
    divide: Callable[[Operand, Operand, float, Result], Tensor]
    rsqrt: Callable[[Operand, float, Result], Tensor]
    tanh: Callable[[Operand, float], Tensor]
    logistic16: Callable[[Tensor, int, int], Tensor]
    tanh16: Callable[[Tensor, int, int], Tensor]
    tabulated: Callable[[str, Tensor, _Array], Tensor]
    annotate: Callable[[Tensor, float, int], Tensor]

# Accelerator descriptions

class accelerator:
    class Memory:
        def __init__(self, name: str, nbytes: int, load: str, store: str, wait: str, /) -> None: ...

    class Role(_Enum):
        scalar: ClassVar[accelerator.Role]
        tensor: ClassVar[accelerator.Role]
        table: ClassVar[accelerator.Role]
        precomputed: ClassVar[accelerator.Role]
        workspace: ClassVar[accelerator.Role]
        result: ClassVar[accelerator.Role]

    class Operand:
        symbol: Tensor
        padding: Expr
        alignment: int
        row_stride: Var
        memory: accelerator.Memory
        axes: list[Var]
        body: Expr
        def __init__(
            self, role: accelerator.Role, name: str, dtype: str, shape: list[Expr], /
        ) -> None: ...
        def set_layout(self, axes: list[Var], stored: list[Expr], /) -> None: ...

    class Primitive:
        def __init__(self, name: str, /) -> None: ...
        def add_size(self, name: str, /) -> Var: ...
        def add_reduce_axis(self, name: str, extent: Expr, /) -> Var: ...
        def add_operand(self, operand: accelerator.Operand, /) -> None: ...
        def set_result(self, operand: accelerator.Operand, accumulates: Expr, /) -> None: ...
        def add_limit(self, condition: Expr, reason: str, /) -> None: ...
        def set_call(self, statements: str, names: list[str], wait: str, /) -> None: ...

    class Accelerator: ...

    symbol: Callable[[str], Var]
    requantize: Callable[[Expr, Expr, Expr], Expr]
    look_up: Callable[[Tensor, Expr], Expr]
    softmax_stand_in: Callable[[Expr, Var, Expr, Expr], Expr]
    divide: Callable[[Expr, Expr], Expr]
    @staticmethod
    def make_accelerator(
        *,
        name: str,
        file: Path,
        headers: list[str],
        sources: list[Path],
        include_dirs: list[Path],
        libraries: list[str],
        primitives: list[accelerator.Primitive],
    ) -> accelerator.Accelerator: ...

_Accelerator: TypeAlias = accelerator.Accelerator

# Preprocessing

class PixelFormat(_Enum):
    rgb: ClassVar[PixelFormat]
    bgr: ClassVar[PixelFormat]
    nv12: ClassVar[PixelFormat]
    yuyv: ClassVar[PixelFormat]
    rgb565: ClassVar[PixelFormat]
    rgb565be: ClassVar[PixelFormat]
    grey: ClassVar[PixelFormat]

class Rectangle:
    def __init__(self, top: int, left: int, height: int, width: int, /) -> None: ...

class FrameOptions:
    def __init__(
        self,
        height: int,
        width: int,
        format: PixelFormat,
        row_stride: int | None,
        crop: Rectangle | None,
        has_boxes: bool,
        letterbox: bool,
        fill: float,
        is_bgr: bool,
        mean: list[float],
        deviation: list[float],
        /,
    ) -> None: ...

def preprocess(
    model: Graph, image: Tensor, options: FrameOptions, /
) -> tuple[list[Tensor], list[Tensor]]: ...
def incremental(
    model: Graph, axis: int, step: int, /
) -> tuple[list[Tensor], list[Tensor], list[float]]: ...
def delay_of(output: Tensor, /) -> int | None: ...

# A runtime's share of a graph

class subgraph:
    class Kind(_Enum): ...

    class Value:
        shape: list[int]
        data: _Array | None

    class Operation:
        kind: subgraph.Kind
        inputs: list[int]
        output: int
        low: float
        high: float
        kernel: list[int]
        stride: list[int]
        dilation: list[int]
        before: list[int]
        after: list[int]
        groups: int
        axes: list[int]
        parameter: float

    class Subgraph:
        values: list[subgraph.Value]
        operations: list[subgraph.Operation]
        inputs: list[int]
        outputs: list[int]

_Subgraph: TypeAlias = subgraph.Subgraph

# Compiling and running

class Target(_Enum): ...

class Options:
    bounds: dict[str, Bound]
    seed: int
    io_in_arena: bool
    input_by_rows: bool
    self_test: bool
    ram_limit: int | None
    accelerator: _Accelerator
    weights_file: bool
    runtime: str
    write_onnx: Callable[[_Subgraph], bytes]
    include_dirs: list[str]
    runner_up: int
    def __init__(
        self,
        target: Target,
        cpu: str,
        threads: int,
        disable: list[str],
        donate: list[str],
        no_copies: bool,
        /,
    ) -> None: ...
    def set_edge_dtype(self, name: str, /) -> None: ...
    def set_schedule(self, text: str, /) -> None: ...

def plan(graph: Graph, options: Options, /) -> _Plan: ...
def outline(graph: Graph, /) -> tuple[list[_Outlined], list[tuple[str, int]]]: ...
def with_checked_calls(graph: Graph, options: Options, /) -> Graph: ...
def explain(graph: Graph, options: Options, /) -> dict[str, Any]: ...
def emit(graph: Graph, options: Options, directory: bytes, name: str, /) -> list[Path]: ...

class Module:
    next_draw_number: int
    def __init__(self, graph: Graph, options: Options, /) -> None: ...
    def inputs(self) -> list[_Port]: ...
    def outputs(self) -> list[_Port]: ...
    def state(self) -> list[_Port]: ...
    def has_sizes(self) -> bool: ...
    def bounds(self) -> dict[str, int]: ...
    def report(self) -> dict[str, Any]: ...
    def peak_live_bytes(self) -> int: ...
    def schedule(self) -> str: ...
    def threads(self) -> int: ...
    def source(self, stage: str, /) -> str: ...
    def run(self, arrays: tuple[object, ...], /) -> tuple[_Array, ...]: ...
    def run_on(self, state: Variables, arrays: tuple[object, ...], /) -> tuple[_Array, ...]: ...
    def sharing_weights(self, source: Graph, /) -> Graph: ...
    def time_kernels(self, arrays: tuple[object, ...], /) -> list[float]: ...
    def work(self) -> list[tuple[int, int, int]]: ...
    def peak(self, of_integers: bool, /) -> PeakProbe: ...

class PeakProbe:
    def measure(self) -> float: ...

class Variables:
    def __init__(self, module: Module, /) -> None: ...
    def move_to(self, module: Module, /) -> None: ...
    def reset(self) -> None: ...

class Binding:
    def __init__(
        self, module: Module, inputs: tuple[object, ...], outputs: tuple[object, ...], /
    ) -> None: ...
    def run(self) -> None: ...
    def reset(self) -> None: ...

def release_freed_memory() -> None: ...
def pass_names() -> list[str]: ...
def chip_names() -> list[str]: ...

# Saving

class TemporaryFolder:
    def __init__(self, parent: bytes, /) -> None: ...
    def __enter__(self) -> bytes: ...
    def __exit__(self, *exception: object) -> None: ...

def can_run(cpu: str, /) -> bool: ...
def store(graph: Graph, module: Module | None, /) -> tuple[bytes, bytes, list[_Array]]: ...
def restore_graph(text: bytes, constants: list[_Array], /) -> Graph: ...
def unpack_weights(graph: Graph, /) -> Graph: ...
def restore_code(
    code: bytes, weights: list[_Array], donated: list[str], has_default_threads: bool, /
) -> Module: ...
