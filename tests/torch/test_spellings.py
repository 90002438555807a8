"""The operators whose translations Plait replaces, through both doors."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils import _pytree as pytree

import plait
from modules import Function, assert_agree
from plait._torch.spellings import indexing


@pytest.fixture(params=["export", "compile"])
def through_plait(request, caplog):
    def run(model, *arguments):
        if request.param == "export":
            results = plait.compile(torch.export.export(model, arguments))(*arguments)
            return pytree.tree_map(torch.from_numpy, results)
        results = torch.compile(model, backend="plait", fullgraph=True)(*arguments)
        assert not [record for record in caplog.records if record.name == "plait"]
        return results

    return run


def test_arithmetic_at_the_ends_of_its_range(through_plait):
    def functions(x):
        y = x[:, None]
        unary = (torch.erfc, torch.expm1, torch.log1p, F.logsigmoid, torch.sign, torch.signbit)
        binary = (torch.atan2, torch.copysign, torch.heaviside, torch.logaddexp, torch.xlogy)
        divisions = x // y, x % y, x % 0.1, 3 % x, x.div(0.1, rounding_mode="floor")
        others = torch.logaddexp2(x, y + 3), (x > 0) + (y > 0), x.hypot(y), x.fmax(y), x.fmin(y)
        return *(f(x) for f in unary), *(f(x, y) for f in binary), *divisions, *others

    half = torch.tensor([0, 1e-9, 1e-4, 0.1, 0.5, 1, 2.5, 30, 200, 1e4, torch.inf])
    x = torch.cat([half, -half, torch.tensor([4, torch.nan])])
    actual = through_plait(Function(functions), x)
    torch.testing.assert_close(actual, functions(x), rtol=1e-4, atol=1e-30, equal_nan=True)


def test_numbers_keep_their_precision(through_plait):
    def functions(double, half, byte):
        return (
            *(double.clamp(min=1e-100).log(), (double + 1e-300).log(), double - 1700000001.5),
            *(double * 0.1, 0.1 - double, double**0.3, double > 0.1, double % 0.7),
            *(torch.full_like(double, 0.1), torch.where(double > 0, double, 0.1)),
            double.masked_fill(double > 0, 0.3) + torch.arange(0.1, 0.35, 0.1, dtype=double.dtype),
            *(half * 1e5, byte << 1, (byte >> 4) + (byte & 15), byte.any()),
        )

    x = torch.tensor([0, 0.1, 0.25], dtype=torch.float64)
    arguments = x, x.half(), torch.tensor([100, 64, 250], dtype=torch.uint8)
    assert_agree(through_plait(Function(functions), *arguments), functions(*arguments), 1e-14)


def test_arguments_that_would_be_ignored(through_plait):
    def layers(x, labels):
        mean, variance = x[0, :, 0, 0].clone(), x[0, :, 0, 1].abs()
        return (
            F.avg_pool2d(x, 3, 2, 1, ceil_mode=True, divisor_override=2),
            F.avg_pool3d(x, (2, 3, 2), divisor_override=5),
            F.batch_norm(x, mean, variance, training=True),
            F.batch_norm(x, None, None, training=True),
            mean + variance,
            F.cross_entropy(x, labels, label_smoothing=0.1),
            F.cross_entropy(x, x.softmax(1)),
            F.binary_cross_entropy_with_logits(x * 100, x.sign().relu().flip(0)),
            torch.baddbmm(x[0, :, :, :7] * torch.nan, x[0], x[1].mT, beta=0, alpha=0.5),
            F.interpolate(x, scale_factor=1.7, mode="bilinear"),
            F.interpolate(x, scale_factor=0.6, mode="bicubic"),
            F.interpolate(x[0], scale_factor=2, mode="linear"),
        )

    arguments = torch.randn(2, 4, 7, 9), torch.randint(4, (2, 7, 9))
    assert_agree(through_plait(Function(layers), *arguments), layers(*arguments))


def test_indexing(through_plait):
    def forms(x, at, words, offsets):
        bags = (
            F.embedding_bag(
                words, x, offsets, mode=mode, padding_idx=1, include_last_offset=is_closed
            )
            for mode in ("sum", "mean", "max")
            for is_closed in (False, True)
        )
        return (
            *(x.amax(), x.amin(), *x.aminmax(dim=1), x.squeeze(1), x[:1].squeeze((0, 1))),
            *x.round().sort(stable=True, descending=True),
            *(x.argmax(keepdim=True), x[:, :0].mean(1)),
            x.scatter_add(1, at, x),
            x.scatter_reduce(1, at, x, "mean"),
            x.scatter_reduce(1, at, x, "mean", include_self=False),
            F.embedding_bag(words, x, offsets, mode="sum", per_sample_weights=x[0]),
            *bags,
        )

    words, offsets = torch.tensor([0, 3, 1, 1, 2, 0]), torch.tensor([0, 2, 2, 4, 6])
    arguments = torch.randn(4, 6), torch.randint(6, (3, 5)), words, offsets
    assert_agree(through_plait(Function(forms), *arguments), forms(*arguments))


def test_integers_are_divided_exactly(through_plait):
    def divisions(a, b):
        rounded = (a.div(n, rounding_mode=x) for x in ("floor", "trunc") for n in (b, -3))
        return *rounded, a // b, 2**40 // b, a.byte() // 3, a.int() % b, a.fmod(b)

    arguments = torch.tensor([[2**53 + 1], [-(2**31) + 5], [0], [-7]]), torch.tensor([1, -2, 7])
    assert_agree(through_plait(Function(divisions), *arguments), divisions(*arguments), 0)


def test_nothing_is_true_of_no_elements(through_plait):
    def forms(x):
        return x[x > 1].any(), x[x > 0].any(), x[:, :0].any(1), x[:, :0].byte().any()

    assert_agree(through_plait(Function(forms), x := torch.rand(2, 3)), forms(x))


def test_products_medians_and_distances(through_plait):
    def forms(x, ties):
        products = x.cumprod(1), ties.int().cumprod(0), ties.cumprod(-1, dtype=torch.float64)
        medians = (
            x.median(),
            ties.median(),
            *x.median(1),
            *ties.median(1),
            *ties.long().median(0, True),
        )
        distances = (torch.cdist(x[None], ties, p) for p in (0, 1, 2, 2.5, torch.inf))
        return *products, *medians, *distances, torch.cdist(x[2:].repeat(14, 1), ties)

    x, ties = torch.randn(4, 6), torch.randint(1, 4, (5, 6)).float()
    x[0, 2] = x[0, 4] = torch.nan
    assert_agree(through_plait(Function(forms), x, ties), forms(x, ties))


def test_searches(through_plait):
    def forms(x, edges):
        return (
            *(torch.bucketize(x, edges[0], right=side) for side in (False, True)),
            torch.bucketize(x, edges[0, :0], out_int32=True),
            torch.bucketize(1.5, edges[0].long()),
            torch.searchsorted(edges, x, side="right"),
            torch.searchsorted(edges, x, sorter=edges.argsort()),
        )

    x = torch.tensor([-torch.inf, 0, 0.5, 1, 2, 3, 9, torch.nan]).repeat(2, 1)
    edges = torch.tensor([[0.0, 1, 1, 2, 3], [3, 0, 2, 5, 1]])
    assert_agree(through_plait(Function(forms), x, edges), forms(x, edges))


@pytest.mark.parametrize("norm_first", [False, True])
def test_fused_transformer_layers_with_masks(norm_first, through_plait):
    class Masked(nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = nn.TransformerEncoderLayer(
                8, 2, 16, activation="gelu", batch_first=True, norm_first=norm_first
            )

        def forward(self, x, padding, causal):
            attention = self.layer.self_attn(x, x, x, padding)
            return self.layer(x, None, padding), self.layer(x, causal, padding), *attention

    padding, causal = torch.arange(5) >= torch.tensor([[3], [5]]), torch.ones(5, 5).triu(1).bool()
    model, arguments = Masked().eval(), (torch.randn(2, 5, 8), padding, causal)
    assert_agree(through_plait(model, *arguments), model(*arguments))


@pytest.mark.parametrize(
    "function",
    [
        lambda x, at: F.embedding(at, x),
        lambda x, at: x.index_select(1, at),
        lambda x, at: x[0].gather(0, at),
        F.cross_entropy,
    ],
)
def test_a_negative_index_is_refused_where_pytorch_refuses_it(function):
    x, at = torch.randn(2, 3), torch.tensor([1, 0])
    module = plait.compile(torch.export.export(Function(function), (x, at)))
    assert_agree(module(x, at), function(x, at))
    with pytest.raises(IndexError):
        module(x, -at)


def test_a_translation_of_the_wrong_shape_is_refused(monkeypatch):
    monkeypatch.delitem(indexing.SPELLINGS, "aten.argmax.default")
    program = torch.export.export(Function(lambda x: x.argmax(keepdim=True)), (torch.ones(2, 3),))
    with pytest.raises(NotImplementedError, match=r"where PyTorch gives int64 of shape \(1, 1\)"):
        plait.load(program)


def test_a_draw_without_replacement_repeats_nothing():
    weights = torch.tensor([100.0, 1, 0, 1]).repeat(200, 1)
    program = torch.export.export(Function(lambda x: x.multinomial(3)), (weights,))
    drawn = plait.compile(program, seed=1)(weights)
    assert {tuple(sorted(row)) for row in drawn} == {(0, 1, 3)}
    assert (drawn[:, 0] == 0).mean() > 0.9


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.logcumsumexp(2),
        lambda x: F.interpolate(x, scale_factor=0.6, mode="bilinear", antialias=True),
    ],
)
def test_a_translation_that_would_be_wrong_is_refused(function):
    with pytest.raises(NotImplementedError, match="the translation of"):
        plait.load(torch.export.export(Function(function), (torch.ones(1, 1, 7, 9),)))
