"""torch.compile(model, backend="plait")."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from modules import Smoother, Tagger, assert_agree, convolutional, dense


def compiled(model, **options):
    return torch.compile(model, backend="plait", **options)


def lines(caplog):
    return [record.getMessage() for record in caplog.records if record.name == "plait"]


@pytest.fixture
def in_plait(compilations, caplog):
    """The programs that were compiled. It fails if any graph was left to PyTorch."""
    yield compilations
    assert compilations
    assert [x.getMessage() for x in caplog.get_records("call") if x.name == "plait"] == []


def test_it_needs_no_import_and_prints_nothing():
    program = """
import sys, torch
assert "plait" not in sys.modules
assert torch.compile(lambda x: x.relu() + 1, backend="plait")(torch.ones(2)).tolist() == [2, 2]
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_a_network_in_each_layout(layout, in_plait):
    model = convolutional().to(memory_format=layout)
    x = torch.randn(2, 3, 12, 12).to(memory_format=layout)
    assert_agree(compiled(model)(x), model(x))
    assert compiled(model[:3])(x).stride() == model[:3](x).stride()


def test_lengths_share_one_program(in_plait):
    layer = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True).eval()
    fast = compiled(layer, dynamic=True)
    for length in (5, 9, 3, 40):
        assert_agree(fast(x := torch.randn(1, length, 16)), layer(x))
    assert len(in_plait) == 1


def test_a_cache_that_grows_needs_no_more_programs(in_plait):
    def step(x, keys, values):
        keys, values = (torch.cat([each, x], 2) for each in (keys, values))
        first = keys[:, :, :1].expand(-1, -1, 3, -1) * 2
        return F.scaled_dot_product_attention(x, keys, values), first, keys, values

    fast, cache = compiled(step), list(torch.randn(2, 1, 2, 3, 4).unbind())
    for x in torch.randn(6, 1, 2, 1, 4):
        cache = [each.clone() for each in cache]
        assert_agree(fast(x, *cache), expected := step(x, *cache))
        cache = expected[2:]
    assert len(in_plait) == 2


def test_first_calls_from_several_threads(in_plait):
    def call(batch):
        with torch.no_grad():
            assert_agree(fast(x := torch.randn(batch, 40)), model(x))

    fast = compiled(model := dense())
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(call, [2, 3, 4, 5] * 5))


def test_sizes_that_a_translation_rules_out_get_another(in_plait):
    fast = compiled(lambda x: F.adaptive_avg_pool2d(x, 2), dynamic=True)
    for height in (4, 5, 4, 7):
        assert_agree(fast(x := torch.randn(1, 3, height, 6)), F.adaptive_avg_pool2d(x, 2))


def test_numbers_that_vary(in_plait):
    def function(x, start, scale):
        return x[start : start + 2] * scale + torch.arange(2) * start, start + len(x)

    fast, x = compiled(function), torch.randn(20)
    for start in (2, 3, 4, 9, 11):
        assert_agree(fast(x, start, 0.5), function(x, start, 0.5))
    assert len(in_plait) == 2


def test_an_lstm_is_compiled_where_pytorch_allows_it(in_plait):
    model, x = Tagger(num_layers=2, bidirectional=True).eval(), torch.randn(2, 6, 8)
    assert_agree(compiled(model)(x), model(x))
    torch.compiler.reset()
    with torch._dynamo.config.patch(allow_rnn=True):
        assert_agree(compiled(model, fullgraph=True)(x), model(x))
    assert in_plait[-1].report()["macs"] > 2 * 6 * 4 * 16 * 16 * 4


def test_changes_to_inputs_and_buffers_reach_the_caller(in_plait):
    model, eager = Smoother(), Smoother()
    eager.load_state_dict(model.state_dict())
    fast = compiled(lambda x: model(x.add_(1)))
    for x in torch.randn(3, 4):
        assert_agree(fast(y := x.clone()), eager(x + 1))
        assert_agree([y, model.mean, model.last], [x + 1, eager.mean, eager.last])
    assert len(in_plait) == 1


def test_outputs_share_memory_exactly_where_pytorch_s_do(in_plait):
    def function(x):
        y = x * 2
        return x.t(), y, y.t()[1:], *y.split(2), x.clone(), x * 2, x + 0, x.t().t().clone()

    def sharing(function):
        tensors = [x := torch.ones(4, 3), *function(x)]
        storages = [each.untyped_storage().data_ptr() for each in tensors]
        return tensors, [storages.index(each) for each in storages]

    assert_agree(sharing(compiled(function)), sharing(function))


def test_inputs_with_any_strides(in_plait):
    def function(x):
        return x.reshape(-1).cumsum(0), x.exp()

    fast, x = compiled(function, dynamic=False), torch.randn(4, 6, 5)
    for view in (x.permute(2, 0, 1), x[1:, ::2], x[:, :1].expand(4, 6, 5)):
        assert_agree(fast(view), function(view))


def test_tensors_pass_without_a_copy(in_plait, monkeypatch):
    from plait._torch_backend import running

    seen, as_array, as_tensor = [], running.as_array, running.as_tensor
    monkeypatch.setattr(running, "as_array", lambda x: seen.append(y := as_array(x)) or y)
    monkeypatch.setattr(running, "as_tensor", lambda y: seen.append(y) or as_tensor(y))
    y = compiled(torch.sigmoid)(x := torch.randn(8, 3).t())
    assert [(z.ctypes.data, z.flags.c_contiguous) for z in seen] == [
        (x.data_ptr(), True),
        (y.data_ptr(), True),
    ]


def test_threads_follow_pytorch_s_setting(in_plait):
    fast, before = compiled(dense()), torch.get_num_threads()
    try:
        for threads in (1, 3):
            torch.set_num_threads(threads)
            fast(torch.ones(2, 40))
            assert in_plait[-1].threads() == threads
    finally:
        torch.set_num_threads(before)


def test_gradients_are_pytorch_s(caplog):
    model, x = dense(), torch.randn(2, 40)
    with torch.enable_grad():
        fast = compiled(model)
        gradients = [torch.autograd.grad(f(x).sum(), model[0].weight) for f in (fast, fast, model)]
    assert_agree(gradients[1], gradients[2])
    (line,) = lines(caplog)
    assert "needs gradients" in line


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda x: torch.linalg.eigvalsh(x @ x.T), "linalg_eig"),
        (lambda x: x + torch.rand(3), "random"),
        (lambda x: F.dropout(x, 0.5), "random"),
        (lambda x: torch.complex(x, x), "complex64"),
        (lambda x: (x.t() + 1).as_strided((2, 2), (1, 2)) * 2, "as_strided"),
    ],
)
def test_what_plait_cannot_do_runs_in_pytorch_with_one_line(function, reason, caplog):
    def seeded(function):
        torch.manual_seed(1)
        return function(x)

    fast, x = compiled(function), torch.randn(3, 3)
    for _ in range(2):
        assert_agree(seeded(fast), seeded(function))
    (line,) = lines(caplog)
    assert reason in line and "\n" not in line


def test_a_bad_index_raises_pytorch_s_error_and_leaves_the_program(in_plait):
    model = nn.Sequential(nn.Embedding(10, 4), nn.Tanh())
    fast = compiled(model)
    with pytest.raises(IndexError, match="index out of range in self"):
        fast(torch.tensor([10]))
    assert_agree(fast(x := torch.tensor([9])), model(x))


def test_options_are_those_of_compile(in_plait):
    model, x = dense(), torch.randn(2, 40)
    assert_agree(compiled(model, options={"threads": 5})(x), model(x))
    assert in_plait[-1].threads() == 5
    with pytest.raises(Exception, match="donate"):
        compiled(model, options={"donate": "x"})(x)
