"""What `./dev fuzz onnx` has found, each in its smallest form."""

import pytest

from onnx_models import Builder, assert_agrees, floats, ints


def agree(builder, *outputs, **options):
    assert_agrees(builder.model(*outputs), builder.feeds, **options)


@pytest.mark.parametrize("align_corners", [0, 1])
@pytest.mark.parametrize("extents", [(4, 3), (2, 5, 3)])
def test_affine_grid_of_one_image(extents, align_corners):
    b = Builder(20)
    theta = b.input(floats(1, len(extents), len(extents) + 1))
    agree(b, b.node("AffineGrid", theta, ints(1, 1, *extents), align_corners=align_corners))


def test_the_first_version_of_group_normalization():
    b = Builder(18)
    x = b.input(floats(1, 6, 3, 3))
    agree(b, b.node("GroupNormalization", x, floats(2), floats(2, seed=1), num_groups=2))
