"""A quick part of the conformance suite, with something from every family of rules. `make conformance` runs it all."""

import pytest
import torch

from conformance import opinfo, supplement
from conformance.checking import PASSED, REFUSED, WRONG, check_entry
from conformance.exporting import Call, export_entry, save_tensors
from harness import HEXCAST

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

SAMPLES_PER_ENTRY = 4
ENTRIES = """
    add div.floor_rounding pow lerp clamp round.decimals_3 where isclose mvlgamma.mvlgamma_p_3
    nn.functional.gelu nn.functional.prelu nn.functional.glu
    sum any var_mean max.reduction_with_dim argmin nanmean linalg.vector_norm cdist renorm
    matmul addmm baddbmm tensordot nn.functional.bilinear kron cross linalg.solve linalg.slogdet
    sort topk mode searchsorted cumprod diff cumulative_trapezoid triu diag_embed block_diag
    gather masked_scatter nonzero_static scatter scatter_reduce.mean index_add index_fill histc
    nn.functional.embedding_bag nn.functional.max_unpool2d.grad
    nn.functional.pad.constant nn.functional.pad.circular nn.functional.interpolate.trilinear nn.functional.grid_sample
    nn.functional.cross_entropy nn.functional.smooth_l1_loss nn.functional.triplet_margin_loss
""".split()  # noqa: SIM905


def outcomes(folder):
    return sorted(verdict.outcome for verdict in check_entry([HEXCAST], folder))


def assert_all_pass(folder):
    verdicts = check_entry([HEXCAST], folder)
    assert verdicts
    assert [verdict for verdict in verdicts if verdict.outcome != PASSED] == []


@pytest.mark.parametrize("name", ENTRIES)
def test_opinfo_entry_agrees_with_pytorch(name, tmp_path):
    assert_all_pass(opinfo.export(name, tmp_path, at_most=SAMPLES_PER_ENTRY))


@pytest.mark.parametrize("name", ["linalg.inv", "nn.functional.bilinear", "nn.functional.nll_loss"])
def test_decomposed_entry_agrees_with_pytorch(name, tmp_path):
    assert_all_pass(opinfo.export(name, tmp_path, decompose=True, at_most=2))


@pytest.mark.parametrize("name", supplement.ENTRIES)
def test_supplementary_entry_agrees_with_pytorch(name, tmp_path):
    assert_all_pass(supplement.export(name, tmp_path))


def test_checker_tells_refused_wrong_and_right_samples_apart(tmp_path):
    x = torch.rand(3, 3)
    calls = [Call(function, (x,), {}) for function in (torch.exp, torch.linalg.svdvals, torch.sqrt)]
    folder = export_entry("mixed", calls, tmp_path)
    assert outcomes(folder) == [PASSED, PASSED, REFUSED]

    save_tensors({"output_0": x.exp(), "output_2": x.sqrt() * 1.001}, folder / "0" / "expected.safetensors")
    assert outcomes(folder) == [PASSED, REFUSED, WRONG]


def test_sample_is_left_out_if_its_export_fails_in_pytorch(tmp_path):
    masks = [torch.eye(3, dtype=torch.bool), torch.ones(3, 3, dtype=torch.bool)]
    calls = [Call(torch.masked_select, (torch.rand(3), mask), {}) for mask in masks]
    assert outcomes(export_entry("broadcast", calls, tmp_path)) == [PASSED]


@pytest.mark.parametrize(
    ("function", "shape", "reason"),
    [
        (lambda x: torch.linalg.matrix_norm(x, "nuc"), (3, 3), "singular values"),
        (torch.linalg.inv, (65, 65), "more than 64 rows"),
        (lambda x: torch.nn.functional.interpolate(x.byte(), 3, mode="bilinear"), (1, 1, 2, 2), "call .float()"),
    ],
)
def test_what_a_rule_cannot_honour_is_refused_with_the_reason(function, shape, reason, tmp_path):
    (verdict,) = check_entry([HEXCAST], export_entry("refused", [Call(function, (torch.rand(shape),), {})], tmp_path))
    assert verdict.outcome == REFUSED
    assert reason in verdict.detail
