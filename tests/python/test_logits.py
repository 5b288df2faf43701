"""An output that --logits names is judged by KL divergence and top-1 agreement."""

import numpy as np
import pytest
import torch
from torch import nn

from harness import NPU, hexcast, hexcast_error, needs_emulator

LOGITS = ("--logits", "output_0")


def coarse(x):
    """x, with most of its digits lost in 16 bits."""
    return 10 * ((x / 10 + 5000).abs() - 5000)


class Head(nn.Module):
    def __init__(self, finish):
        super().__init__()
        self.layer, self.finish = nn.Linear(32, 50), finish

    def forward(self, x):
        return self.finish(5 * self.layer(x), x)


def quantized(case):
    return "--precision", "w8a16", "--calib", case.inputs


def test_an_error_that_changes_no_probability_passes(export):
    case = export(Head(lambda logits, x: logits + 20 * coarse(x[:, :1])), torch.randn(64, 32))
    assert case.compile(*quantized(case), status=3)["sqnr_db"] < 15
    report = case.compile(*quantized(case), "--logits", "forward:output_0")
    assert report["kl_divergence"] < 0.001 and report["methods"][0]["outputs"][0]["compared_tokens"] == 64
    assert "SQNR" in case.compile(*quantized(case), *LOGITS, "--min-sqnr", 20, status=3)["missed"][0]


def test_the_report_gives_pytorchs_figures_and_the_limit_is_an_option(export):
    case = export(Head(lambda logits, _: coarse(logits)), torch.randn(64, 32))
    report = case.compile(*quantized(case), *LOGITS)
    expected, actual = (torch.tensor(outputs["output_0"]).double() for outputs in (case.expected, case.run()))
    kl = (expected.softmax(-1) * (expected.log_softmax(-1) - actual.log_softmax(-1))).sum(-1).mean().item()
    assert 0.01 < kl == pytest.approx(report["kl_divergence"], rel=1e-3)
    assert report["top1_agreement"] == np.mean(expected.numpy().argmax(-1) == actual.numpy().argmax(-1))
    (missed,) = case.compile(*quantized(case), *LOGITS, "--max-kl", kl / 2, status=3)["missed"]
    assert "KL divergence" in missed and "was asked for" in missed
    summary = hexcast("inspect", case.program).stdout
    assert f"KL divergence {kl:.3g}, top-1 agreement" in summary


@pytest.mark.parametrize("sharpness", [1, 0.01])
def test_ruined_logits_exit_with_3_however_flat_they_are(export, sharpness):
    case = export(Head(lambda logits, _: coarse(logits / 20) * 20 * sharpness), torch.randn(64, 32))
    assert "--max-kl" in case.compile(*quantized(case), *LOGITS, status=3)["missed"][0]
    case.compile(*quantized(case), *LOGITS, "--max-kl", 100)


def test_a_few_wrong_tokens_where_the_model_is_sure_exit_with_3(export):
    x = torch.zeros(200, 50)
    x[:8, 1] = 7
    x[8:, :2] = 2000  # undecided between two tokens, and large enough to survive
    case = export(lambda x: coarse(x / 100) * 100, x)
    report = case.compile(*quantized(case), *LOGITS, status=3)
    assert report["kl_divergence"] < 0.5 and "8 of the 8 positions" in report["missed"][0]


def test_suppressed_tokens_count_for_nothing(export):
    case = export(Head(lambda logits, _: logits.masked_fill(torch.arange(50) < 9, -torch.inf)), torch.randn(8, 32))
    report = case.compile(*LOGITS)
    assert report["kl_divergence"] < 1e-9 and report["top1_agreement"] == 1


def test_slips_in_the_options_are_named(export):
    case = export(lambda x: (x * 2, x.argmax(-1)), torch.randn(4, 8))

    def message(*flags):
        return hexcast_error("compile", case.model, "-o", case.program, *flags, status=2)["message"]

    assert "output_0" in message("--logits", "decode:output_1")
    assert "int64" in message("--logits", "output_1")
    assert "--logits" in message("--max-kl", 0.1)


@needs_emulator
def test_a_fault_of_the_npu_is_repaired_whatever_the_limit(export, wrap_qnn):
    case = export(Head(lambda logits, _: logits + logits.sin()), torch.randn(8, 32))
    wrap_qnn(miscompute="sin*:ElementWiseSin")
    report = case.compile(*NPU, *LOGITS, "--max-kl", 100)
    assert [node["op"] for node in report["cpu_nodes"]] == ["aten.sin.default"]
    assert report["kl_divergence"] < 0.001
