"""GroupQueryAttention, against ONNX Runtime."""

import numpy as np
import pytest
from onnx import helper

import plait
from onnx_models import Builder, floats, run_onnxruntime

HEADS, SHARED, SIZE = 4, 2, 16
ANGLES = floats(20, SIZE // 2)


def model_of(lengths, count, held, *, is_packed=False, total=None, extra=(), **attributes):
    """`held` is the length of the past. A `total` is a constant, and otherwise data."""
    b, batch = Builder(), len(lengths)
    heads = [HEADS + 2 * SHARED] if is_packed else [HEADS, SHARED, SHARED]
    new = [b.input(floats(batch, count, n * SIZE, seed=i), f"x{i}") for i, n in enumerate(heads)]
    past = [
        "" if held is None else b.input(floats(batch, SHARED, held, SIZE, seed=7 + i), f"past.{i}")
        for i in range(2)
    ]
    b.node(
        "GroupQueryAttention",
        *[*new, "", ""][:3],
        *past,
        b.input(np.int32(lengths) - 1, "last"),
        b.input(np.array(max(lengths), np.int32), "total") if total is None else np.int32(total),
        *([np.cos(ANGLES), np.sin(ANGLES)] if attributes.get("do_rotary") else ["", ""]),
        *["" if x is None else b.input(x) for x in extra],
        outputs=["y", "present.0", "present.1"],
        domain="com.microsoft",
        num_heads=HEADS,
        kv_num_heads=SHARED,
        **attributes,
    )
    model = b.model("y", "present.0", "present.1")
    model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    return model, b.feeds


def agree(lengths, count, held, target="llvm", **options):
    """What lies beyond a sequence's length is not specified, and must not matter."""
    model, feeds = model_of(lengths, count, held, **options)
    expected = run_onnxruntime(model, feeds)
    for row, length in enumerate(lengths):
        for name in feeds.keys() & {"past.0", "past.1"}:
            feeds[name][row, :, max(length - count, 0) :] = np.nan
    for name, actual in plait.compile(model, target).run(feeds).items():
        assert actual.shape == expected[name].shape
        for row, length in enumerate(lengths):
            live = row, ..., slice(length), slice(None)
            np.testing.assert_allclose(actual[live], expected[name][live], 1e-5, 1e-5, err_msg=name)


STEPS = {
    "a prompt": ([5, 5], 5, None, None),
    "a padded prompt": ([5, 2], 5, 9, None),
    "a token, on a past that grows": ([7, 7], 1, 6, 7),
    "tokens, on a past that grows": ([9], 3, 6, 9),
    "a token, in a buffer": ([8, 3], 1, 12, None),
    "tokens, in a buffer": ([8], 3, 12, None),
}


@pytest.mark.parametrize("step", STEPS)
@pytest.mark.parametrize(
    "options",
    [
        {"target": "c", "do_rotary": 1},
        {"is_packed": True, "do_rotary": 1, "rotary_interleaved": 1},
        {"local_window_size": 3, "softcap": 2.0, "scale": 0.4},
    ],
    ids=str,
)
def test_steps(step, options):
    *sizes, total = STEPS[step]
    agree(*sizes, total=total, **options)


@pytest.mark.parametrize("step", STEPS)
def test_positions_and_a_bias(step):
    lengths, count, held, total = STEPS[step]
    positions = np.arange(len(lengths) * count).reshape(-1, count)[:, ::-1] + 2
    extra = positions.copy(), floats(1, HEADS, count, max(lengths))
    agree(lengths, count, held, total=total, extra=extra, do_rotary=1)


def test_a_buffer_as_state_decodes_as_the_whole_prompt_does():
    whole, feeds = model_of([6], 6, None, do_rotary=1)
    expected = run_onnxruntime(whole, feeds)["y"]
    step, _ = model_of([1], 1, 6, do_rotary=1)
    stream = plait.compile(step, state={"past.*": "present.*"}).stream()

    def decode(at):
        tokens = (feeds[f"x{i}"][:, at % 6, None] for i in range(3))
        return stream(*tokens, np.int32([at]), np.int32(at + 1))

    np.testing.assert_allclose(np.hstack([decode(at) for at in range(6)]), expected, 1e-5, 1e-5)
    with pytest.raises(IndexError):
        decode(6)


def test_a_donated_buffer_is_written_in_place():
    model, feeds = model_of([8], 1, 512, do_rotary=1)
    expected = run_onnxruntime(model, feeds)
    module = plait.compile(model, donate=["past.0", "past.1"])
    assert module.report["copied_bytes"] < feeds["past.0"].nbytes / 100
    results = module.run(feeds)
    assert np.shares_memory(results["present.0"], feeds["past.0"])
    np.testing.assert_allclose(results["y"], expected["y"], 1e-5, 1e-5)


@pytest.mark.parametrize(
    ("lengths", "extra"),
    [([0], ()), ([13], ()), ([8], (np.int64([[-1]]),)), ([8], (None, floats(1, 1, 1, 3)))],
)
def test_lengths_and_positions_are_checked(lengths, extra):
    model, feeds = model_of(lengths, 1, 12, extra=extra, do_rotary=1)
    with pytest.raises(IndexError):
        plait.compile(model).run(feeds)


def test_what_is_refused():
    with pytest.raises(ValueError, match="at most its 0 past and 1 new keys"):
        plait.load(model_of([8], 1, None, total=8)[0])
    with pytest.raises(NotImplementedError, match="inputs after 'attention_bias'"):
        plait.load(model_of([2], 2, None, extra=(None, None, floats(HEADS)))[0])
    with pytest.raises(NotImplementedError, match="smooth_softmax=1"):
        plait.load(model_of([2], 2, None, smooth_softmax=1)[0])
