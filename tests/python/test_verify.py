"""The compile's check: what it must catch, and what must not alarm it."""

import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from torch import nn

from harness import NPU, hexcast, needs_emulator, run_program, sqnr_db


class Function(nn.Module):
    def __init__(self, function, **layers):
        super().__init__()
        self.function = function
        for name, layer in layers.items():
            self.add_module(name, layer)

    def forward(self, x):
        return self.function(self, x)


def run_on(case, **inputs):
    save_file(inputs, case.folder / "fresh.safetensors")
    return run_program(case.program, case.folder / "fresh.safetensors")


def assert_whole(report):
    assert (report["npu_partitions"], report["cpu_nodes"], report["warnings"]) == (1, [], [])


def calibrated(case, precision):
    return "--precision", precision, "--calib", case.inputs


@needs_emulator
def test_a_float_output_under_30_db_exits_with_3(export):
    case = export(lambda x: (x + 1000) - 1000 + x.sin() * 0.01, torch.randn(2, 8) * 0.01)
    (missed,) = case.compile(*NPU, status=3)["missed"]
    assert all(words in missed for words in ("30 dB", "hexcast compare", "--skip-node"))
    case.compile(*NPU, "--min-sqnr", -20)


@pytest.mark.parametrize("scale", [1, 1e-5])
def test_a_quantized_output_under_20_db_exits_with_3_however_small_it_is(export, scale):
    x = torch.randn(64, 16)
    x[0, 0] = 3000
    model = Function(lambda self, x: self.layer(x)[1:] * scale, layer=nn.Linear(16, 16))
    case = export(model, x)
    (missed,) = case.compile(*calibrated(case, "w8a8"), "--range-method", "minmax", status=3)["missed"]
    assert all(words in missed for words in ("20 dB", "w8a16"))


@needs_emulator
def test_one_column_that_the_precision_ruins_is_not_hidden_by_the_others(export):
    offsets = torch.zeros(8192)
    offsets[77] = 16000
    case = export(lambda x: (x + offsets).abs() - offsets.abs(), torch.rand(32, 8192) * 3)
    report = case.compile(*NPU, status=3)
    assert report["sqnr_db"] > 30
    assert "index 77 of axis 1" in report["missed"][0]


@needs_emulator
def test_one_column_that_the_npu_gets_wrong_is_repaired(export, wrap_qnn):
    wrap_qnn(miscompute="sin.*")
    case = export(
        lambda x, y: (x * 2).index_copy(1, torch.tensor([5]), y.sin()), (torch.randn(4, 60000), torch.randn(4, 1))
    )
    assert "sin" in [node["name"] for node in case.check(*NPU, min_db=50)["cpu_nodes"]]


@needs_emulator
def test_a_fault_is_not_accepted_for_a_low_threshold(export, wrap_qnn):
    wrap_qnn(miscompute="sin.*")
    export(lambda x: x + x.sin() * 0.1, torch.randn(8, 8)).check(*NPU, "--min-sqnr", 5, min_db=50)


@needs_emulator
def test_a_fault_is_found_though_the_sample_is_zeros(export, wrap_qnn):
    wrap_qnn(miscompute="sin.*")
    case = export(lambda x: x.sin() * 2, torch.zeros(4, 8))
    assert case.compile(*NPU)["methods"][0]["probes"] > 0
    x = torch.randn(4, 8)
    assert sqnr_db((x.sin() * 2).numpy(), run_on(case, x_0=x)["output_0"]) > 50


@needs_emulator
def test_a_fault_is_found_though_the_samples_mask_hides_it(export, wrap_qnn):
    wrap_qnn(miscompute="sin.*")
    x, mask = torch.randn(4, 8), torch.arange(8) < 4
    ends = (torch.arange(8) >= 4).float()
    model = lambda x, mask: (x + x.sin() * ends) * mask  # noqa: E731
    case = export(model, (x, mask))
    case.compile(*NPU)
    full = torch.ones(8, dtype=torch.bool)
    assert sqnr_db(model(x, full).numpy(), run_on(case, x_0=x, x_1=full)["output_0"]) > 50


@needs_emulator
def test_a_wrong_integer_is_no_near_tie(export, wrap_qnn):
    wrap_qnn(miscompute="sin.*")
    case = export(lambda x: (x + x.sin() * 0.05).argmax(-1), torch.randn(256, 10))
    case.compile(*NPU)
    assert np.count_nonzero(case.run()["output_0"] != case.expected["output_0"]) <= 1


@needs_emulator
def test_a_model_over_the_budget_has_each_distinct_block_emulated(export, wrap_qnn):
    def forward(self, x):
        for layer in self.layers:
            x = x + layer(x).sin()
        return x

    case = export(Function(forward, layers=nn.ModuleList(nn.Linear(64, 64) for _ in range(40))), torch.randn(16, 64))
    log = wrap_qnn()
    report = case.check(*NPU, "--emulator-budget", 0.1, "--no-estimate", min_db=30)
    (warning,) = report["warnings"]
    assert "one of each distinct block was emulated" in warning
    assert (report["verified_on"], report["methods"][0]["emulated_calls"]) == ("cpu", 0)
    assert 1 < len(log.read_text().splitlines()) <= 4

    wrap_qnn(miscompute="sin*:ElementWiseSin")
    report = case.check(*NPU, "--emulator-budget", 0.1, "--no-cache", min_db=30)
    assert sum(node["op"] == "aten.sin.default" for node in report["cpu_nodes"]) == 40


@needs_emulator
@pytest.mark.parametrize(
    "tail", [torch.sigmoid, lambda y: y.sigmoid() * (y + 1).sigmoid(), nn.functional.gelu, lambda y: (y - 8).exp()]
)
def test_tiny_errors_in_tiny_outputs_are_no_fault(export, tail):
    layer = nn.Linear(8, 8)
    nn.init.constant_(layer.bias, -9)
    assert_whole(export(Function(lambda self, x: tail(self.layer(x)), layer=layer), torch.randn(16, 8)).compile(*NPU))


def test_a_sum_that_cancels_is_no_fault(export):
    export(lambda x: (x - x.mean(1, keepdim=True)).sum(1), torch.randn(4, 1000)).compile()


def chosen_queries(self, x):
    best = self.score(x)[..., 0].topk(30, 1).indices
    return self.head(x.gather(1, best[..., None].expand(-1, -1, 32)))


NEAR_TIES = {
    "top-k, then a layer": chosen_queries,
    "argmax": lambda self, x: self.score(x).view(-1, 8).argmax(-1),
    "mask": lambda self, x: self.score(x) > -2.3,
    "mask, then a layer": lambda self, x: self.head(torch.where(self.score(x) > -2.3, x, 0)),
    "pixels": lambda self, x: (self.head(x).sigmoid() * 255).to(torch.uint8),
    "floor division": lambda self, x: torch.div(self.head(x) * 9, 0.7, rounding_mode="floor"),
    "pooling's indices": lambda self, x: nn.functional.max_pool1d(self.score(x).mT, 4, return_indices=True)[1],
}


@needs_emulator
@pytest.mark.parametrize("name", NEAR_TIES)
def test_near_ties_are_no_fault(export, name):
    model = Function(NEAR_TIES[name], score=nn.Linear(32, 1), head=nn.Linear(32, 8))
    nn.init.normal_(model.score.weight, std=0.001)
    nn.init.constant_(model.score.bias, -2.3)
    case = export(model, torch.randn(1, 336, 32))
    report = case.compile(*NPU)
    assert not report["warnings"]
    assert not [node for node in report["cpu_nodes"] if "emulator" in node["reason"]]
    assert not np.array_equal(case.run()["output_0"], case.expected["output_0"])
    case.compile(*calibrated(case, "w8a16"))


@needs_emulator
def test_compare_keeps_no_weights_in_a_cache_that_is_turned_off(export, cache_folder, tmp_path):
    case = export(nn.Linear(8, 8), torch.randn(2, 8))
    case.compile(*NPU, "--no-cache")
    hexcast("compare", case.model, case.program, "--no-cache")
    hexcast("compare", case.model, case.program, "--cache-dir", tmp_path / "mine")
    assert not list(cache_folder.iterdir())
    assert list((tmp_path / "mine").iterdir())
