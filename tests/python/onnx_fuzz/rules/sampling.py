"""Operators that read between pixels, and Fourier transforms."""

import math

import numpy as np

from onnx_fuzz.rules.registry import rule
from onnx_fuzz.rules.windows import filters, image, weights, window, window_counts

# Each is exact in binary: otherwise the specification and ONNX Runtime give different sizes.
_SCALES = [0.5, 0.75, 1, 1.25, 1.5, 2, 2, 3]


@rule("Resize", 5)
@rule("Upsample")
def _resize(g, op):
    mode = g.choice([None, "linear", *["cubic"] * (g.opset >= 11 and op == "Resize")])
    # The specification does not say how integers are rounded.
    dtypes = [dtype for dtype in g.dtypes(op) if not mode or dtype.kind == "f"]
    # ONNX Runtime lacks 64 bits, and the reference takes even a nearest value through a sum.
    dtypes = [dtype for dtype in dtypes if mode or dtype.itemsize < 8]
    x = image(g, op, [4] if mode else [3, 4, 4, 5], dtypes)
    scales = [1, 1, *(g.choice(_SCALES[2 * (op == "Upsample") :]) for _ in x.shape[2:])]
    # ONNX Runtime copies a tensor that keeps its shape, whatever the scales.
    scales = [1 if int(n * scale) == n else scale for n, scale in zip(x.shape, scales, strict=True)]
    if g.opset < 11 or op == "Upsample":
        return g.add(op, x, scales=np.float32(scales), mode=mode)

    coordinates = ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"]
    coordinates += ["tf_crop_and_resize", *["half_pixel_symmetric"] * (g.opset >= 19)]
    coordinates = g.choice([None, *coordinates])
    first = 2 * (g.opset >= 18 and g.chance(0.3))
    unused = np.float32([]) if g.opset < 13 else None
    settings = {"roi": unused, "scales": np.float32(scales[first:])}
    if coordinates == "tf_crop_and_resize":
        starts, ends = ([g.uniform(low, low + 0.5) for _ in x.shape[2:]] for low in (-0.1, 0.6))
        settings["roi"] = np.float32([0, 0, *starts][first:] + [1, 1, *ends][first:])
    if coordinates == "tf_crop_and_resize" or g.chance(0.5):
        sizes = [*x.shape[:2], *(g.randint(1, 2 * n + 1) for n in x.shape[2:])]
        if coordinates == "tf_crop_and_resize":
            # ONNX Runtime does not crop an axis that keeps its extent.
            sizes[2:] = [
                new + (new == old) for new, old in zip(sizes[2:], x.shape[2:], strict=True)
            ]
        settings |= {"scales": unused, "sizes": sizes[first:]}
        policy = g.choice([None, "not_larger", "not_smaller"]) if first else None
        settings["keep_aspect_ratio_policy"] = policy
    return g.add(
        op,
        x,
        mode=mode,
        axes=list(range(first, x.ndim)) if first else None,
        coordinate_transformation_mode=coordinates,
        nearest_mode=g.choice([None, "round_prefer_ceil", "floor", "ceil"]),
        antialias=g.maybe(1, 0.25 * bool(mode)),
        exclude_outside=g.maybe(1, 0.3 * (mode == "cubic")),
        cubic_coeff_a=g.maybe(-0.5),
        extrapolation_value=g.maybe(3.0),
        **settings,
    )


@rule("GridSample")
def _grid_sample(g, op):
    x = image(g, op, [4] if g.opset < 20 else [4, 4, 5], [np.dtype(code) for code in "efd"])
    shape = (x.shape[0], *(g.randint(1, 4) for _ in x.shape[2:]), x.ndim - 2)
    return g.add(
        op,
        x,
        g.given(g.uniform_array(shape, -1.5, 1.5, x.dtype), 0.3),
        mode=g.choice([None, "nearest", "bicubic" if g.opset < 20 else "cubic"]),
        padding_mode=g.choice([None, "border", "reflection"]),
        align_corners=g.flag(),
    )


@rule("AffineGrid")
def _affine_grid(g, op):
    rank, batch = g.randint(2, 3), g.randint(1, 2)
    theta = g.operand((batch, rank, rank + 1), g.dtype(g.dtypes(op)), 0.2)
    size = [batch, 1, *(g.randint(2, 6) for _ in range(rank))]
    return g.add(op, theta, size=size, align_corners=g.flag())


@rule("RoiAlign")
def _roi_align(g, op):
    x, count, mode = image(g, op, [4]), g.randint(1, 3), g.maybe("max", 0.3)
    corners = np.sort(g.uniform_array((count, 2, 2), -1, max(x.shape[2:]) + 1, x.dtype), 1)
    return g.add(
        op,
        x,
        g.given(corners.reshape(count, 4), 0.3),
        g.given(g.integers((count,), 0, x.shape[0] - 1)),
        mode=mode,
        output_height=g.randint(1, 3),
        output_width=g.randint(1, 3),
        sampling_ratio=g.randint(bool(mode), 2),
        spatial_scale=g.maybe(0.5),
        coordinate_transformation_mode=g.maybe("output_half_pixel"),
    )


@rule("DeformConv")
def _deform_conv(g, op):
    x = image(g, op, [4])
    settings = window(g, x, pads_itself=False)
    (groups, shape), sets = filters(g, x, settings), g.choice([1, 2 - x.shape[1] % 2])
    taps, counts = sets * math.prod(shape[2:]), window_counts(x, settings)
    return g.add(
        op,
        x,
        weights(g, shape, x.dtype),
        g.operand((x.shape[0], 2 * taps, *counts), x.dtype, 0.2),
        g.maybe(g.operand(shape[:1], x.dtype)),
        g.maybe(g.operand((x.shape[0], taps, *counts), x.dtype)),
        group=groups,
        offset_group=sets,
        **settings,
    )


def _signal(g, op, ranks):
    shape = (*(g.randint(1, 3) for _ in range(g.choice(ranks) - 2)), g.randint(2, 40))
    return g.pick(op, ranks, lambda x: x.size and x.shape[-1] <= 2, (*shape, g.randint(1, 2)))


@rule("DFT")
def _dft(g, op):
    x, is_inverse = _signal(g, op, [3, 4]), g.flag()
    return g.add(
        op,
        x,
        dft_length=g.maybe(g.choice([g.randint(2, 20), 260]), 0.3),
        axis=g.randint(1, x.ndim - 2),
        inverse=is_inverse,
        onesided=g.flag() if x.shape[-1] == 1 + bool(is_inverse) else None,
    )


@rule("STFT")
def _stft(g, op):
    x = _signal(g, op, [3])
    length = g.randint(1, x.shape[1])
    taper = g.maybe(g.operand((length,), x.dtype))
    onesided = g.flag() if x.shape[-1] == 1 else 0
    return g.add(op, x, np.int64(g.randint(1, 5)), taper, np.int64(length), onesided=onesided)
