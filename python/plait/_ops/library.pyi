from collections.abc import Callable, Sequence
from typing import ClassVar, Self, TypeAlias

from plait._core import Reducer
from plait._dim import Length
from plait._tensor import Tensor

_Ints: TypeAlias = Sequence[int]
_Lengths: TypeAlias = Sequence[Length]
_Tensors: TypeAlias = Sequence[Tensor]
_Optional: TypeAlias = Tensor | None
_Reduction: TypeAlias = Callable[[Tensor, _Ints | None, bool], Tensor]

class _Enum:
    __members__: ClassVar[dict[str, Self]]

# Element-wise functions and reductions

elementwise: Callable[[str, _Tensors], Tensor]
where: Callable[[Tensor, Tensor, Tensor], Tensor]
cast: Callable[[Tensor, str], Tensor]
refined_log: Callable[[Tensor], Tensor]
sum: _Reduction
prod: _Reduction
mean: _Reduction
mean_or_zero: _Reduction
truncated_mean: _Reduction
min: _Reduction
max: _Reduction
least: _Reduction
greatest: _Reduction
any: _Reduction
all: _Reduction
log_sum_exp: _Reduction
var: Callable[[Tensor, _Ints | None, bool, float], Tensor]
norm: Callable[[Tensor, int, _Ints | None, bool], Tensor]
argmin: Callable[[Tensor, int | None, bool], Tensor]
argmax: Callable[[Tensor, int | None, bool], Tensor]
einsum: Callable[[str, _Tensors], Tensor]
determinant: Callable[[Tensor], Tensor]

# Views

class Slice:
    def __init__(self, start: Length | None, stop: Length | None, step: int, /) -> None: ...

class NewAxis: ...
class Ellipsis: ...
class Border(_Enum): ...

class Padding:
    def __init__(self, before: int, after: int, /) -> None: ...

fresh: Callable[[Tensor], Tensor]
reshape: Callable[[Tensor, _Lengths], Tensor]
transpose: Callable[[Tensor, _Ints | None], Tensor]
swap_axes: Callable[[Tensor, int, int], Tensor]
move_axis: Callable[[Tensor, int, int], Tensor]
tile: Callable[[Tensor, _Lengths], Tensor]
broadcast_to: Callable[[Tensor, _Lengths], Tensor]
flip: Callable[[Tensor, _Ints | None], Tensor]
squeeze: Callable[[Tensor, _Ints | None], Tensor]
expand_dims: Callable[[Tensor, _Ints], Tensor]
slice: Callable[[Tensor, list[Length | Slice | NewAxis | Ellipsis]], Tensor]
split: Callable[[Tensor, int, int], list[Tensor]]
split_at: Callable[[Tensor, _Lengths, int], list[Tensor]]
concatenate: Callable[[_Tensors, int], Tensor]
stack: Callable[[_Tensors, int], Tensor]
pad: Callable[[Tensor, list[Padding], Tensor | Border], Tensor]
pad_by: Callable[[Tensor, _Lengths, _Lengths, Tensor], Tensor]

# Positions

take: Callable[[Tensor, Tensor, int], Tensor]
take_along_axis: Callable[[Tensor, Tensor, int], Tensor]
gather: Callable[[Tensor, _Tensors], Tensor]
strided_set: Callable[[Tensor, Tensor, Sequence[int | Tensor], _Ints], Tensor]
scatter: Callable[[Tensor, Tensor, Tensor, int], Tensor]
scatter_at: Callable[[Tensor, _Tensors, Tensor, Reducer | None], Tensor]
scatter_mean: Callable[[Tensor, _Tensors, Tensor], Tensor]
reverse_sequences: Callable[[Tensor, Tensor, int], Tensor]
arange: Callable[[float | Length, float | Length, float, str], Tensor]
eye: Callable[[Length, Length, int, str], Tensor]
tril: Callable[[Tensor, int | Tensor], Tensor]
triu: Callable[[Tensor, int | Tensor], Tensor]
one_hot: Callable[[Tensor, Length, int], Tensor]

# Sorting and scans

class Order(_Enum):
    ascending: ClassVar[Order]
    descending: ClassVar[Order]

class RunningOptions:
    def __init__(self, is_exclusive: bool, is_reversed: bool, /) -> None: ...

class Step:
    def __init__(self, states: _Tensors, outputs: _Tensors, proceeds: _Optional, /) -> None: ...

top_k: Callable[[Tensor, Length, int, Order], tuple[Tensor, Tensor]]
sort: Callable[[Tensor, int, Order], tuple[Tensor, Tensor]]
cumsum: Callable[[Tensor, int, RunningOptions], Tensor]
cumprod: Callable[[Tensor, int, RunningOptions], Tensor]
scan: Callable[
    [Length, Callable[[list[Tensor], list[Tensor]], Step], _Tensors, _Tensors, _Optional],
    tuple[list[Tensor], list[Tensor]],
]

# Lengths that data decides

class BlockWeights:
    def __init__(
        self, packed: Tensor, bits: int, scales: Tensor, zero_points: Tensor, /
    ) -> None: ...

class Suppression:
    def __init__(
        self, overlap: Tensor, least_score: _Optional, limit: Tensor, most: int, is_centred: bool, /
    ) -> None: ...

computed_size: Callable[[str, Tensor, Length | None], Length]
from_lengths: Callable[[_Lengths, _Ints, str], Tensor]
known_values: Callable[[Tensor], list[Length | None]]
requiring: Callable[[str, Tensor, Length], Tensor]
nonzero: Callable[[Tensor, str], Tensor]
unique: Callable[[Tensor, int | None, bool, str], tuple[Tensor, Tensor, Tensor, Tensor]]
non_max_suppression: Callable[[Tensor, Tensor, Suppression, str], Tensor]
choose: Callable[[Length, _Tensors, _Tensors, str], list[Tensor]]

# Random values

class RandomStream:
    def __init__(self, number: int, follows_seed: bool, /) -> None: ...

random_uniform: Callable[[_Lengths, str, float, float, RandomStream], Tensor]
random_normal: Callable[[_Lengths, str, float, float, RandomStream], Tensor]
random_choices: Callable[[Tensor, Length, RandomStream], Tensor]

# Products and windows

class Layout(_Enum):
    NCHW: ClassVar[Layout]
    NHWC: ClassVar[Layout]

class Slide:
    def __init__(self, stride: int, dilation: int, padding: Padding, /) -> None: ...

class ConvOptions:
    def __init__(self, slides: list[Slide], groups: int, layout: Layout, /) -> None: ...

class PoolOptions:
    def __init__(
        self, kernel: _Ints, slides: list[Slide], ceil_mode: bool, layout: Layout, /
    ) -> None: ...

class BlockOptions:
    def __init__(self, side: int, layout: Layout, is_place_major: bool, /) -> None: ...

matmul: Callable[[Tensor, Tensor], Tensor]
unpack_bits: Callable[[Tensor, int], Tensor]
dequantize_blocks: Callable[[BlockWeights], Tensor]
matmul_in_blocks: Callable[[Tensor, BlockWeights], Tensor]
widening_matmul: Callable[[Tensor, Tensor], Tensor]
conv: Callable[[Tensor, Tensor, _Optional, ConvOptions], Tensor]
conv_transpose: Callable[[Tensor, Tensor, _Optional, ConvOptions], Tensor]
col2im: Callable[[Tensor, _Ints, _Ints, list[Slide]], Tensor]
max_pool: Callable[[Tensor, PoolOptions], Tensor]
avg_pool: Callable[[Tensor, PoolOptions, bool], Tensor]
lp_pool: Callable[[Tensor, PoolOptions, int], Tensor]
max_pool_positions: Callable[[Tensor, PoolOptions, bool], Tensor]
max_unpool: Callable[[Tensor, Tensor, _Ints], Tensor]
depth_to_space: Callable[[Tensor, BlockOptions], Tensor]
space_to_depth: Callable[[Tensor, BlockOptions], Tensor]
batch_to_space: Callable[[Tensor, _Ints], Tensor]
space_to_batch: Callable[[Tensor, _Ints], Tensor]

# Normalization

softmax: Callable[[Tensor, int], Tensor]
log_softmax: Callable[[Tensor, int], Tensor]
batch_norm: Callable[[Tensor, Tensor, Tensor, Tensor, Tensor, float, int], Tensor]
layer_norm: Callable[[Tensor, _Optional, _Optional, float, int], Tensor]
rms_norm: Callable[[Tensor, _Optional, float, int], Tensor]
group_norm: Callable[[Tensor, int, Tensor, Tensor, float], Tensor]
instance_norm: Callable[[Tensor, Tensor, Tensor, float], Tensor]
standardize: Callable[[Tensor, _Ints | None, float], Tensor]
lp_normalize: Callable[[Tensor, int, int], Tensor]
local_response_norm: Callable[[Tensor, int, float, float, float], Tensor]

# Resizing, sampling and signals

class Interpolation(_Enum): ...
class Coordinates(_Enum): ...
class Rounding(_Enum): ...
class Outside(_Enum): ...

class Precision(_Enum):
    float32_quotient: ClassVar[Precision]
    float32_product: ClassVar[Precision]

class ResizeOptions:
    def __init__(
        self,
        interpolation: Interpolation,
        coordinates: Coordinates,
        rounding: Rounding,
        antialias: bool = ...,
        precision: Precision = ...,
        excludes_outside: bool = ...,
        cubic_slope: float = ...,
        outside_value: float = ...,
    ) -> None: ...

class Stretch:
    def __init__(
        self, extent: Length, scale: float | None = ..., start: float = ..., end: float = ...
    ) -> None: ...

class SampleOptions:
    def __init__(self, mode: Interpolation, outside: Outside, aligns_corners: bool, /) -> None: ...

class RegionOptions:
    def __init__(
        self,
        rows: int,
        columns: int,
        samples: int,
        scale: float,
        has_half_pixels: bool,
        takes_maximum: bool,
        /,
    ) -> None: ...

class FourierOptions:
    def __init__(self, is_inverse: bool, is_one_sided: bool, /) -> None: ...

scaled_length: Callable[[Length, float], Length]
resample: Callable[[Tensor, list[Stretch], ResizeOptions], Tensor]
resize: Callable[[Tensor, _Lengths, ResizeOptions], Tensor]
resize_by: Callable[[Tensor, list[float], ResizeOptions], Tensor]
grid_sample: Callable[[Tensor, Tensor, SampleOptions], Tensor]
affine_grid: Callable[[Tensor, _Ints, bool], Tensor]
deform_conv: Callable[[Tensor, Tensor, Tensor, _Optional, _Optional, ConvOptions, int], Tensor]
roi_align: Callable[[Tensor, Tensor, Tensor, RegionOptions], Tensor]
dft: Callable[[Tensor, int, int, FourierOptions], Tensor]
stft: Callable[[Tensor, int, int, _Optional, bool], Tensor]
mel_weights: Callable[[int, int, int, float, float, str], Tensor]

# Attention and recurrent layers

class AttentionOptions:
    def __init__(
        self,
        scale: float | None,
        soft_cap: float = ...,
        behind: int | None = ...,
        ahead: int | None = ...,
        first_position: Length = ...,
        has_double_softmax: bool = ...,
    ) -> None: ...

class Cell(_Enum):
    LSTM: ClassVar[Cell]

class Activation:
    def __init__(self, name: str, parameters: list[float], /) -> None: ...

class Direction:
    def __init__(
        self,
        weights: Tensor,
        recurrence: Tensor,
        input_bias: _Optional,
        state_bias: _Optional,
        peepholes: _Optional,
        initial: Sequence[_Optional],
        activations: list[Activation],
        is_reversed: bool,
        /,
    ) -> None: ...

class RecurrentOptions:
    def __init__(
        self,
        cell: Cell,
        gate_limit: float | None = ...,
        cell_limit: float | None = ...,
        resets_product: bool = ...,
        couples_gates: bool = ...,
        before_product: Callable[[Tensor], Tensor] | None = ...,
    ) -> None: ...

attention: Callable[
    [Tensor, Tensor, Tensor, _Optional, _Optional, AttentionOptions], tuple[Tensor, ...]
]
split_heads: Callable[[Tensor, int], Tensor]
merge_heads: Callable[[Tensor], Tensor]
rotary_embedding: Callable[[Tensor, Tensor, Tensor, bool], Tensor]
recurrent: Callable[[Tensor, list[Direction], _Optional, RecurrentOptions], list[Tensor]]
svdf_step: Callable[[Tensor, Tensor, Tensor, int], tuple[Tensor, Tensor]]
