"""An ExportedProgram, or its file, wherever a model goes."""

import copy
import pickle

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.export import Dim, export

import plait
from modules import Function, Smoother, Tagger, assert_agree, convolutional, dense
from plait._cli import main


def saved(program, path):
    torch.export.save(program, path)
    return path


@pytest.fixture(scope="module")
def classifier():
    with torch.no_grad():
        model, x = convolutional(), torch.randn(2, 3, 12, 12)
        return model, export(model, (x,), dynamic_shapes=({0: Dim("batch", max=6)},))


def test_a_dynamic_dimension_is_free_up_to_its_bound(classifier):
    model, program = classifier
    module = plait.compile(program)
    assert [(port.name, port.shape) for port in module.inputs] == [
        ("input", ("input[0]", 3, 12, 12))
    ]
    assert module.report["bounds"] == {"input[0]": 6}
    for batch in (1, 2, 6):
        x = torch.randn(batch, 3, 12, 12)
        assert_agree(module(x), model(x))
    with pytest.raises(ValueError, match="6"):
        module(torch.randn(7, 3, 12, 12))


def test_its_file_needs_no_bounds_for_firmware(classifier, tmp_path):
    path = saved(classifier[1], tmp_path / "net.pt2")
    plait.emit(plait.load(path, {"input": ("n", 3, 12, 12)}), tmp_path, name="net")
    assert "#define NET_BOUND_OF_N 6" in (tmp_path / "net.h").read_text()


def test_shapes_fix_a_dimension_within_its_bound(classifier):
    model, program = classifier
    x = torch.randn(3, 3, 12, 12)
    assert_agree(plait.compile(program, shapes={"input": x.shape})(x), model(x))
    with pytest.raises(ValueError, match="does not take"):
        plait.load(program, {"input": (7, 3, 12, 12)})


def test_the_command_line_verifies_a_file_against_pytorch(classifier, tmp_path, capsys):
    path = saved(classifier[1], tmp_path / "net.pt")
    assert main(["verify", str(path), "--shape", "input=2x3x12x12"]) == 0
    assert "Every output agrees with PyTorch" in capsys.readouterr().out


def test_a_dimension_with_no_bound_grows_and_is_saved():
    model = dense()
    module = plait.compile(export(model, (torch.randn(2, 40),), dynamic_shapes=({0: Dim.AUTO},)))
    for each in (module, pickle.loads(pickle.dumps(module))):
        for batch in (1, 100):
            assert_agree(each(x := torch.randn(batch, 40)), model(x))


@pytest.mark.parametrize("is_saved", [False, True])
def test_sizes_that_would_take_another_branch_are_refused(is_saved, tmp_path):
    model = Function(lambda x: x + 1 if x.shape[0] % 3 == 0 else x - 1)
    program = export(model, (torch.ones(6),), dynamic_shapes=(({0: Dim.AUTO},),))
    module = plait.compile(saved(program, tmp_path / "a.pt2") if is_saved else program)
    assert_agree(module(x := torch.randn(9)), model(x))
    with pytest.raises(ValueError, match=r"the exported program: received .* = 7"):
        module(torch.ones(7))


def test_sizes_that_the_translation_rules_out_are_never_wrong():
    model = nn.AdaptiveAvgPool2d(2)
    program = export(model, (torch.ones(1, 2, 4, 4),), dynamic_shapes=({2: Dim.AUTO},))
    module, agreed = plait.compile(program), []
    for height in range(2, 9):
        try:
            actual = module(x := torch.randn(1, 2, height, 4))
        except plait.Error:
            continue
        assert_agree(actual, model(x))
        agreed.append(height)
    assert 4 in agreed


def test_related_dimensions_stay_related():
    n = Dim("n", min=3, max=20)
    model = Function(lambda x, y, z: x.sum() + y.sum() + z.sum())
    arguments = torch.ones(4), torch.ones(8), torch.ones(4)
    module = plait.compile(export(model, arguments, dynamic_shapes=(({0: n}, {0: 2 * n}, {0: n}),)))
    assert module(*(np.ones(x, np.float32) for x in (5, 10, 5))) == 20
    for sizes in [(5, 9, 5), (5, 10, 6), (2, 4, 2)]:
        with pytest.raises(ValueError):
            module(*(np.ones(x, np.float32) for x in sizes))


def test_changed_buffers_are_state(tmp_path):
    model = Smoother()
    module = plait.compile(saved(export(model, (torch.ones(4),)), tmp_path / "a.pt2"))
    assert [port.name for port in module.state] == ["mean", "last"]
    assert [port.name for port in module.outputs] == ["output"]
    stream = module.stream()
    for _ in range(2):
        eager = copy.deepcopy(model)
        for x in torch.randn(3, 4):
            assert_agree(stream(x), eager(x))
        stream.reset()


def test_a_changed_input_is_one_more_output():
    x = torch.ones(3)
    results = plait.compile(export(Function(lambda x: x.add_(1) * 2), (x.clone(),))).run(
        {"arguments_0": x}
    )
    assert {name: y.tolist() for name, y in results.items()} == {
        "output": [4] * 3,
        "arguments_0.next": [2] * 3,
    }
    assert x.tolist() == [1] * 3


def test_ports_have_the_names_of_arguments_and_keys():
    class Named(nn.Module):
        def forward(self, x, times, *, mask):
            return {"x": x * times, "pair": (x[mask].sum(), x), "nothing": None, "y": mask}

    x, mask = torch.randn(5), torch.tensor([True, False, True, True, False])
    results = plait.compile(export(Named(), (x, 3), {"mask": mask})).run({"x": x, "mask": mask})
    assert list(results) == ["x_", "pair_0", "pair_1", "y"]
    assert_agree(results, [x * 3, x[mask].sum(), x, mask])


@pytest.mark.parametrize(
    ("cell", "options"),
    [
        (nn.LSTM, {"num_layers": 2, "bidirectional": True}),
        (nn.LSTM, {"bias": False}),
        (nn.LSTM, {"proj_size": 4}),
        (nn.GRU, {"num_layers": 2, "bidirectional": True}),
        (nn.RNN, {"nonlinearity": "relu"}),
    ],
)
def test_recurrent_layers(cell, options):
    model, x = Tagger(cell, **options).eval(), torch.randn(2, 4, 8)
    assert_agree(plait.compile(export(model, (x,)))(x), model(x))


def test_attention_in_each_form():
    def forms(q, k, v, mask):
        attend = F.scaled_dot_product_attention
        return (
            attend(q, k, v, mask),
            attend(q, k, v, torch.where(mask, 0.5, -torch.inf), scale=0.3),
            attend(q, k, v, is_causal=True),
            attend(q, k[:, :2], v[:, :2], enable_gqa=True),
            attend(q[0], k[0, :2], v[0, :2], mask, enable_gqa=True),
            attend(q[0, 0], k[0, 0], v[0, 0], mask[0]),
            attend(q, k[:1, :1], v[0], mask),
        )

    mask = torch.rand(5, 7) > 0.3
    mask[2] = False  # A row that sees nothing gives zeros.
    arguments = torch.randn(2, 4, 5, 8), torch.randn(2, 4, 7, 8), torch.randn(2, 4, 7, 6), mask
    assert_agree(plait.compile(export(Function(forms), arguments))(*arguments), forms(*arguments))


def test_bfloat16_weights_stay_narrow():
    model, x = nn.Linear(64, 64, bias=False).bfloat16(), torch.randn(2, 64).bfloat16()
    module = plait.compile(export(model, (x,)))
    assert module.report["weight_bytes"] == 64 * 64 * 2
    assert_agree(module(x).astype(np.float32), model(x).float(), 2**-7)


def test_the_caller_s_autocast_does_not_reach_a_program():
    model, x = dense(), torch.randn(2, 40)
    program = export(model, (x,))
    with torch.autocast("cpu"):
        module = plait.compile(program)
    assert_agree(module(x), model(x))


def test_a_missing_operator_is_named():
    program = export(Function(torch.linalg.eigvalsh), (torch.eye(3),))
    with pytest.raises(NotImplementedError, match="linalg_eig") as caught:
        plait.load(program)
    assert "\n" not in str(caught.value)


def test_what_is_no_program_is_refused_with_the_remedy(tmp_path):
    with pytest.raises(TypeError, match=r"torch\.export\.export"):
        plait.compile(dense())
    torch.save(dense().state_dict(), tmp_path / "weights.pt")
    with pytest.raises(ValueError, match="weights alone"):
        plait.load(tmp_path / "weights.pt")
    content = saved(export(dense(), (torch.ones(40),)), tmp_path / "a.pt2").read_bytes()
    (tmp_path / "short.pt2").write_bytes(content[:2000])
    with pytest.raises(ValueError, match="cut short"):
        plait.load(tmp_path / "short.pt2")


def test_an_archive_under_another_name_is_not_opened(tmp_path, monkeypatch):
    content = saved(export(dense(), (torch.ones(40),)), tmp_path / "a.pt2").read_bytes()
    (tmp_path / "upload.onnx").write_bytes(content)
    monkeypatch.delattr(torch.export, "load")
    for source in (tmp_path / "upload.onnx", content):
        with pytest.raises(ValueError, match=r"name it \.pt2"):
            plait.load(source)
