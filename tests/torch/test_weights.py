"""Under torch.compile, weights are packed once, and each way to change one is noticed."""

import numpy as np
import pytest
import torch
from torch import nn

from modules import assert_agree, dense
from plait._torch_backend.fingerprints import fingerprint


def step(layer):
    layer.weight.grad = torch.ones_like(layer.weight)
    torch.optim.SGD([layer.weight], 0.1).step()


CHANGES = {
    "in place": lambda layer: layer.weight.mul_(2),
    "through data": lambda layer: layer.weight.data.mul_(2),
    "one element": lambda layer: layer.weight.data[3, 5].add_(1),
    "new data": lambda layer: setattr(layer.weight, "data", layer.weight.data * 2),
    "new parameter": lambda layer: setattr(layer, "weight", nn.Parameter(layer.weight * 2)),
    "through numpy": lambda layer: layer.weight.detach().numpy().fill(0.25),
    "loaded": lambda layer: layer.load_state_dict(nn.Linear(40, 64).state_dict()),
    "optimizer": step,
}


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
def test_a_change_is_noticed(change):
    tensor = (layer := nn.Linear(40, 64)).weight
    before = fingerprint(tensor)
    assert torch._C._is_cow_tensor(tensor)  # So the next call reads nothing.
    assert fingerprint(tensor) == before == fingerprint(tensor.clone())
    change(layer)
    assert fingerprint(layer.weight) != before


@pytest.mark.parametrize("home", ["numpy's", "viewed by numpy", "shared", "mapped"])
def test_a_change_from_outside_pytorch_is_noticed(home, tmp_path):
    if home == "mapped":
        array = np.memmap(tmp_path / "weights", np.float32, "w+", shape=2051)
        tensor = torch.from_file(str(tmp_path / "weights"), shared=True, size=2051)
    elif home == "numpy's":
        tensor = torch.from_numpy(array := np.zeros(2051, np.float32))
    else:
        tensor = torch.zeros(2051).share_memory_() if home == "shared" else torch.zeros(2051)
        array = np.from_dlpack(tensor) if home == "shared" else tensor.numpy()
    parameter = nn.Parameter(tensor)
    seen = {fingerprint(parameter)}
    for index in range(2044, 2051):  # Those around the end of a block.
        array[:] = np.arange(2051) == index
        seen.add(fingerprint(parameter))
    assert len(seen) == 8


def test_a_buffer_can_still_be_resized():
    fingerprint(buffer := torch.zeros(4096))
    assert buffer.resize_(9000).fill_(1).sum() == 9000


def test_signs_that_change_together_are_noticed():
    x = torch.randn(4096)
    flips = [1 - 2 * (torch.arange(4096) % period == period - 1) for period in range(1, 65)]
    assert len({fingerprint(x * flip) for flip in [1, *flips]}) == 65


def test_a_weight_is_packed_again_and_then_becomes_an_input(compilations):
    model, x = dense(), torch.randn(2, 40)
    fast = torch.compile(model, backend="plait")
    for _ in range(3):
        assert_agree(fast(x), model(x))
    assert len(compilations) == 1
    for _ in range(5):
        model[0].weight.data.mul_(1.5)
        assert_agree(fast(x), model(x))
    assert [len(program.inputs()) for program in compilations] == [1, 1, 2]


def test_each_graph_notices_a_change_that_another_has_seen():
    model = dense()
    fast = torch.compile(model, backend="plait", dynamic=False)
    for _ in range(2):
        for x in (torch.randn(2, 40), torch.randn(3, 40)) * 2:
            assert_agree(fast(x), model(x))
        model[2].bias.data.add_(1)


def test_instances_that_share_a_graph_keep_their_own_weights(compilations):
    models, x = [dense() for _ in range(3)], torch.randn(2, 40)
    fast = [torch.compile(model, backend="plait") for model in models]
    for index in [0, 1, 2] * 3:
        assert_agree(fast[index](x), models[index](x))
    assert [len(program.inputs()) for program in compilations] == [1] * 3


def test_parameters_that_are_new_each_time_stop_being_packed(compilations):
    model, x = dense(), torch.randn(2, 40)
    fast = torch.compile(model, backend="plait")
    for _ in range(12):
        model[0].weight = nn.Parameter(torch.randn(64, 40))
        assert_agree(fast(x), model(x))
    assert len(compilations) <= 7
