"""Where eager PyTorch raises an error because of a tensor's values, so does Plait."""

import pickle

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch._higher_order_ops import scan
from torch.export import Dim, export

import plait
from modules import Function, assert_agree

X = torch.arange(1.0, 10).reshape(3, 3) / 10
GOOD, ZERO, NEGATIVE, LARGE = (torch.tensor([1, middle, 1]) for middle in (2, 0, -1, 3))
BY_ZERO, RANGE = "integer division by zero", "out of range"


def asserting(x, at, *message):
    torch._assert_async((at > 0).all(), *message)
    return x + 1


def checking(x, at):
    torch._check(at[1].item() > 0)
    return x + 1


def branching(x, at):
    return torch.cond(at[0] > 0, lambda n: 7 // n, lambda n: n + 1, (at,))


CASES = {
    "assert": (asserting, ZERO, "assertion failed"),
    "message": (lambda x, at: asserting(x, at, "need more").sum(), ZERO, "need more"),
    "check": (checking, ZERO, "assertion failed"),
    "one_hot": (lambda x, at: F.one_hot(at, 3), LARGE, "one_hot"),
    "floor_divide": (lambda x, at: 7 // at, ZERO, BY_ZERO),
    "div": (lambda x, at: at.div(at, rounding_mode="trunc"), ZERO, BY_ZERO),
    "remainder": (lambda x, at: 7 % at, ZERO, BY_ZERO),
    "fmod": (lambda x, at: at.fmod(at)[0] + 1, ZERO, BY_ZERO),
    "cond": (branching, ZERO, BY_ZERO),
    "bce": (lambda x, at: F.binary_cross_entropy(x[0], at / 2), LARGE, "target is outside"),
    "unpool": (
        lambda x, at: F.max_unpool2d(x[None, :1, :2], at[None, None, :2], 2),
        NEGATIVE,
        "pool",
    ),
    "bincount": (lambda x, at: at.bincount(), NEGATIVE, "bincount"),
    "repeat": (lambda x, at: x.repeat_interleave(at, 0), NEGATIVE, "count is negative"),
    "bag": (lambda x, at: F.embedding_bag(at % 3, x, at[1:2] - 2), LARGE, "offsets"),
    "max": (lambda x, at: x[0][at == 2].max(), ZERO, "no elements"),
    "scatter": (lambda x, at: x.scatter(0, at[None], 2.0), NEGATIVE, RANGE),
    "scatter_add": (lambda x, at: x.scatter_add(0, at[None], x), NEGATIVE, RANGE),
    "scatter_reduce": (lambda x, at: x.scatter_reduce(0, at[None], x, "amax"), NEGATIVE, RANGE),
    "index_add": (lambda x, at: x.index_add(0, at, x), NEGATIVE, RANGE),
    "index_copy": (lambda x, at: x.index_copy(0, at[:2], x[:2]), NEGATIVE, RANGE),
    "nll_loss2d": (lambda x, at: F.nll_loss(x[None], at[None]), NEGATIVE, RANGE),
    "part of embedding": (lambda x, at: F.embedding(at, x)[0] * 2, NEGATIVE, "indices"),
    "part of gather": (lambda x, at: x[0].gather(0, at)[2:] * 2, LARGE, "indices"),
    "part of index": (lambda x, at: x[-at, at][:1] * 2, LARGE, "indices"),
    "part of losses": (lambda x, at: F.nll_loss(x, at, reduction="none")[0] * 2, LARGE, "no class"),
    "part of softmax": (lambda x, at: F.embedding(at, x).softmax(1)[0] * 2, LARGE, RANGE),
    "part of norm": (lambda x, at: F.layer_norm(F.embedding(at, x), (3,))[0] * 2, LARGE, RANGE),
}
ERRORS = (RuntimeError, IndexError)


def exported(function, *arguments, **options):
    return plait.compile(export(Function(function), arguments, **options))


@pytest.mark.parametrize("case", CASES)
def test_an_export_names_the_fault(case):
    function, bad, fault = CASES[case]
    with pytest.raises(ERRORS):
        function(X, bad)
    module = exported(function, X, GOOD)
    with pytest.raises(plait.Error, match=fault):
        module(X, bad)
    assert_agree(module(X, GOOD), function(X, GOOD))


@pytest.mark.parametrize(
    "case", ["assert", "check", "one_hot", "floor_divide", "cond", "scatter", "part of embedding"]
)
def test_the_backend_raises_pytorch_s_error(case, compilations, caplog):
    function, bad, _ = CASES[case]
    with pytest.raises(ERRORS) as eager:
        function(X, bad)
    fast = torch.compile(function, backend="plait", fullgraph=True)
    with pytest.raises(eager.type):
        fast(X, bad)
    assert_agree(fast(X, GOOD), function(X, GOOD))
    assert compilations and not [record for record in caplog.records if record.name == "plait"]


@pytest.mark.parametrize(
    "function", [torch.bernoulli, lambda x: x.multinomial(1), lambda x: torch.normal(x, x)]
)
def test_a_distribution_that_is_none(function):
    module = exported(function, X)
    module(X)
    for each, error in ((function, RuntimeError), (module, plait.Error)):
        with pytest.raises(error):
            each(X - 0.2)


def test_a_branch_that_is_not_taken_is_not_checked():
    at = torch.tensor([0, 1, 2])
    assert_agree(exported(branching, X, GOOD)(X, at), at + 1)


def test_a_loop_that_could_not_check_is_refused():
    def function(at):
        return scan(lambda total, n: (total + 7 // n, n + 1), at[0].clone(), at)

    with pytest.raises(NotImplementedError, match=BY_ZERO):
        exported(function, GOOD)


def test_each_fault_is_told_apart_at_any_size_and_once_saved():
    def function(x, a, b):
        return x[x > 1], F.one_hot(a[:, None] // b, 3)

    free = (({}, {0: Dim.AUTO}, {}),)
    module = exported(function, X, torch.tensor([1, 0]), GOOD, dynamic_shapes=free)
    for each in (module, pickle.loads(pickle.dumps(module))):
        with pytest.raises(IndexError, match=BY_ZERO):
            each(X, GOOD, ZERO)
        with pytest.raises(IndexError, match="one_hot"):
            each(X, LARGE, GOOD)
        for arguments in ((X, GOOD, GOOD), (X, GOOD[:0], ZERO)):
            assert each(*arguments)[1].tolist() == function(*arguments)[1].tolist()


def test_a_divisor_may_be_a_free_length():
    module = exported(
        lambda a, b: a // b.shape[0], GOOD, X[:2], dynamic_shapes=(({}, {0: Dim.AUTO}),)
    )
    assert_agree(module(LARGE, X), LARGE // 3)
    with pytest.raises(IndexError, match=BY_ZERO):
        module(LARGE, X[:0])


def test_a_constant_divisor_costs_nothing():
    class Dividing(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("divisor", GOOD)

        def forward(self, x):
            return x // self.divisor + x % 3

    assert len(plait.compile(export(Dividing(), (LARGE,))).report["kernels"]) == 1


def test_an_embedding_that_is_read_whole_needs_no_other_check():
    def function(x, at):
        words = F.embedding(at, x)[None, None]
        return F.scaled_dot_product_attention(words, words, words)[:, :, 0], x[at].sum(0)

    assert "scatter" not in str(plait.load(export(Function(function), (X, GOOD))))


def test_the_error_of_a_singular_matrix_is_left_to_pytorch():
    fast = torch.compile(torch.linalg.inv, backend="plait")
    assert_agree(fast(torch.eye(3) * 2), torch.eye(3) / 2)
    with pytest.raises(RuntimeError, match="singular"):
        fast(torch.zeros(3, 3))
    with pytest.raises(NotImplementedError, match="linalg_check_errors"):
        exported(torch.linalg.inv, X)
