"""Edges at which a lowering can silently differ from PyTorch: extreme magnitudes, empty selections, merged bounds."""

import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from torch import nn, tensor

from harness import NPU, hexcast_json, needs_emulator


def failure(case, inputs):
    save_file(inputs, case.inputs)
    return case.run_failure()


class Spreads(nn.Module):
    def forward(self, x):
        return x.std(1), x.var(1), *torch.std_mean(x, 1), *torch.var_mean(x, 1, correction=0), x.std(), x[x > 0].std()


def test_std_and_var_cover_the_range_of_float32(export):
    case = export(Spreads(), torch.randn(9, 40))
    case.compile()
    x = (torch.randn(9, 40) + 1) * tensor([0, 1e-35, 1e-22, 1e-10, 1, 1e15, 1e19, 1e25, 5e37])[:, None]
    save_file({"x": x}, case.inputs)
    actual = case.run()
    for index, expected in enumerate(Spreads()(x.double())):
        np.testing.assert_allclose(actual[f"output_{index}"], expected.float().numpy(), rtol=1e-5, atol=1e-42)


def test_a_layer_norm_written_with_var_is_still_fused(export):
    def norm(x):
        variance = x.var(-1, keepdim=True, unbiased=False)
        return (x - x.mean(-1, keepdim=True)) / (variance + 1e-5).sqrt()

    case = export(norm, torch.randn(3, 8))
    case.check()
    assert "layer_norm" in hexcast_json("inspect", case.program, "--graph")["methods"][0]["graph"]


class Selected(nn.Module):
    def __init__(self, reduce):
        super().__init__()
        self.reduce = reduce

    def forward(self, x):
        return self.reduce(x[x[:, 0] > 0])


EXTREMES = {
    "max": lambda y: y.max(),
    "amin": lambda y: y.amin(0),
    "min": lambda y: y[:, 1].long().min(),
    "min_with_indices": lambda y: tuple(y.min(0)),
    "argmax": lambda y: y[:, 1].argmax(),
    "infinity_norm": lambda y: torch.linalg.vector_norm(y, torch.inf),
    "negative_norm": lambda y: torch.linalg.vector_norm(y, -1, 0),
}


@pytest.mark.parametrize("name", EXTREMES)
def test_the_extreme_of_an_empty_selection_fails_the_run(export, name):
    model, nothing = Selected(EXTREMES[name]), -torch.ones(4, 2)
    case = export(model, tensor([[1.0, 2], [-1, 9], [3, 1], [-2, -9]]))
    case.check()
    with pytest.raises((RuntimeError, IndexError)):
        model(nothing)
    assert "an assertion fails" in failure(case, {"x": nothing})


def test_an_empty_selection_has_extremes_along_other_axes(export):
    model, nothing = Selected(lambda y: (y.amax(1), y.sum(0), y.norm())), -torch.ones(4, 2)
    case = export(model, torch.ones(4, 2))
    case.compile()
    save_file({"x": nothing}, case.inputs)
    actual = case.run()
    for index, expected in enumerate(model(nothing)):
        np.testing.assert_array_equal(actual[f"output_{index}"], expected.numpy())


class Windowed(nn.Module):
    def __init__(self, lowest, highest):
        super().__init__()
        self.lowest, self.highest = lowest, highest

    def forward(self, x, position):
        start = position.item()
        torch._check(start >= x.shape[0])
        torch._check(start + x.shape[0] <= 20)
        torch._check(start >= self.lowest)
        torch._check(start <= self.highest)
        return x * start


@pytest.mark.parametrize(("lowest", "highest"), [(0, 99), (5, 12)], ids=["derived", "literal"])
def test_only_derived_bounds_are_dropped_when_a_size_is_one(export, lowest, highest):
    model, x = Windowed(lowest, highest), torch.ones(1)
    case = export(model, (torch.ones(4), tensor(7)), dynamic_shapes=({0: torch.export.Dim("n", min=1, max=8)}, None))
    case.compile("--shape", "x=1")
    first, last = max(lowest, 1), min(highest, 19)
    for position in tensor([first, last]):
        save_file({"x": x, "position": position.clone()}, case.inputs)
        assert case.run()["output_0"].tolist() == model(x, position).tolist()
    for position in tensor([first - 1, last + 1]):
        with pytest.raises(RuntimeError):
            model(x, position)
        assert "assertion" in failure(case, {"x": x, "position": position.clone()})


@needs_emulator
def test_std_and_var_stay_on_the_npu(export):
    export(lambda x: (x.std(1), x.var(1)), torch.randn(4, 16)).check(*NPU, "--require-npu", min_db=40)
