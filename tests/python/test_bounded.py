"""Results whose length depends on the data, against PyTorch on inputs that select nothing, one row, some and all."""

import re
import sys

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from safetensors.torch import save_file

from harness import NPU, ROOT, hexcast_error, hexcast_json, load_tensors, needs_emulator

sys.path.append(str(ROOT / "examples" / "detector"))
import torchvision_ops

torchvision_ops.define()
nms, roi_align = torch.ops.torchvision.nms, torch.ops.torchvision.roi_align
ROWS = 12


def rows_with(selected, rows=ROWS):
    """Rows of a box, a score and a class. `selected` of the scores are over 0.5. The other rows would show in a sum."""
    corners = torch.rand(rows, 2) * 20
    x = torch.cat(
        [corners, corners + 8 + torch.rand(rows, 2) * 9, torch.rand(rows, 1) / 2, torch.randint(3, (rows, 1))], 1
    )
    x[torch.randperm(rows)[:selected], 4] += 0.5
    return x


def chosen(x):
    return x[x[:, 4] > 0.5]


def check(case, function, inputs, *flags):
    """Runs all the inputs in one command, which joins the results."""
    report = case.compile(*flags)
    save_file({"x": torch.stack(inputs)}, case.inputs)
    actual = case.run()
    calls = [function(x.clone()) for x in inputs]
    for index, info in enumerate(report["methods"][0]["outputs"]):
        name, axis, expected = info["name"], info.get("bounded_axis"), [call[index].detach() for call in calls]
        if axis is not None:
            assert actual[f"lengths.{name}"].tolist() == [part.shape[axis] for part in expected], name
        joined = torch.stack(expected) if axis is None else torch.cat(expected, axis)
        np.testing.assert_allclose(actual[name], joined.numpy(), 1e-5, 1e-5, err_msg=name, strict=True)
    return report


def selections(x):
    mask, wide = x[:, 4] > 0.5, x > 12
    return (
        x[mask],
        x.T[:, mask],
        x[None, mask, 2:],
        x[wide],
        x.masked_select(mask[:, None]),
        (x * mask[:, None]).nonzero(),
        *torch.where(wide),
        mask.argwhere(),
        *mask.nonzero(as_tuple=True),
        x[mask][x[mask][:, 0] > 9],
        chosen(x)[chosen(x) > 9],
        x.view(3, 4, 6)[mask.view(3, 4)],
        x[mask, 1],
        x[: mask.sum().item()],
    )


def suppression(x):
    y = chosen(x)
    keep = nms(y[:, :4], y[:, 4], 0.2)
    few = nms(x[:, :4], x[:, 4], 0.3)[:3]
    apart = nms(y[:, :4] + y[:, 5:] * 100, y[:, 4], 0.1)[:4]
    return keep, y[keep], y[keep[:3]], x[few], y[apart][:, :4], y.index_select(0, keep), y[:, 5].long()[apart]


def pointwise(x):
    y = chosen(x)
    z = y.clone()
    z[:, :2] -= z[:, 2:4] / 2
    z[:, 5:] *= z[:, 4:5]
    z[z[:, 0] > 1] = 7
    classes = y[:, 5].long()
    return (
        z,
        torch.where(y > 9, y.sqrt(), x[0]),
        y.clamp(1, 5).half().float(),
        12 // (y[:, 4] > 0.5).long(),
        y[:, 0] + x[:, 1][x[:, 4] > 0.5],
        (y[:, None, 0] - y[:, 1]).abs().sum(1),
        torch.ones_like(y),
        y * y.shape[0],
        F.one_hot(classes, 3),
        F.embedding(classes, x),
        F.linear(y, x[:2]),
        F.normalize(y),
        y.softmax(1),
    )


def shapes(x):
    y, z = chosen(x), x[x[:, 0] > 9]
    n = y.shape[0]
    return (
        y.reshape(-1),
        y.view(-1, 2, 3),
        y.T.reshape(-1),
        y.view(2, 3, -1),
        y.view(n * 2, 3),
        y.flatten().view(-1, 6),
        y[1:],
        y[:-1],
        y[-2:],
        y[::2],
        y[1:8:3],
        y.flip(0),
        y[: n // 2],
        torch.cat([y, z, x[:1]]),
        torch.cat([torch.zeros(n, 1), y], 1),
        torch.stack(y.unbind(1)),
        torch.arange(n),
        x[0].expand(n, 6),
        x[:1].repeat(n, 1),
        y.repeat(1, 2),
        y.new_full((n,), 3),
        y.split(4, 1)[1],
        F.pad(y, (1, 0, 0, 2)),
        F.pad(y[:5], (0, 0, 0, 5 - y[:5].shape[0]), value=-1),
        torch.full((), y.numel()),
    )


def reductions(x):
    y = chosen(x)
    some = torch.cat([y, -x[:2]])
    return (
        y.sum(),
        y.sum(0),
        y.mean(0),
        y[:, 4].prod(),
        (y[:, 4] > 0.5).all(),
        (y[:, 4] <= 0.5).any(),
        y.count_nonzero(),
        some.max(),
        (-some).amin(0),
        *some.max(0),
        some[:, 4].argmin(),
        some[:, 5].long().max(),
        some.var(0),
        some.std(),
        y.norm(),
        some.logsumexp(0),
        y.softmax(0),
        y.cumsum(0),
        *y[:, 0].sort(),
        y[:, 5].long().sort().values,
        y[y[:, 4].argsort(descending=True)[:3]],
        *some[:, :5].topk(2, 0),
        y[:, 0].topk(torch.sym_min(3, y.shape[0])).indices,
        y.T @ y,
        some[0],
        some[-1],
        some[torch.tensor([-1, 1])],
    )


def writes(x):
    mask = x[:, 4] > 0.5
    y, where = x[mask], mask.nonzero()[:, 0]
    fixed, marked, doubled = x[:5].clone(), torch.zeros(ROWS, dtype=torch.bool), x.clone()
    fixed[: y[:5].shape[0]] = y[:5] + 1
    marked[where] = True
    doubled[mask] = y * 2
    classes = y[:, 5].long()
    return (
        fixed,
        marked,
        doubled,
        torch.zeros(3, 6).index_add(0, classes, y),
        torch.zeros(3).scatter_add(0, classes, y[:, 4]),
        x.index_fill(0, where, 5),
        y.gather(1, classes[:, None]),
        x[where, classes],
        x[:, 0].gather(0, where),
    )


GROUPS = [
    selections,
    suppression,
    reductions,
    *(pytest.param(f, marks=pytest.mark.slow) for f in (pointwise, shapes, writes)),
]


@pytest.mark.parametrize("decompose", [False, pytest.param(True, marks=pytest.mark.slow)])
@pytest.mark.parametrize("function", GROUPS)
def test_matches_pytorch_at_every_length(export, function, decompose):
    case = export(function, rows_with(5), decompose=decompose)
    report = check(case, function, [rows_with(count) for count in (4, 0, 1, ROWS, 7, 2)])
    assert report["verified"] and report["sqnr_db"] > 100


def test_one_call_gives_pytorchs_shapes_and_no_warning(export):
    for selected in (0, 5):
        report = export(lambda x: (chosen(x), chosen(x).T), rows_with(selected)).check()
        assert report["warnings"] == []
        assert [(output["shape"], output["bounded_axis"]) for output in report["methods"][0]["outputs"]] == [
            ([ROWS, 6], 0),
            ([6, ROWS], 1),
        ]


def test_an_output_is_masked_unless_it_is_zero_past_its_length_already(export):
    for function, is_masked in [
        (lambda x: (x > 12).nonzero(), False),
        (lambda x: (x > 12).nonzero() + 1, True),
        (lambda x: (x > 12).nonzero().T, True),
    ]:
        case = export(function, rows_with(5))
        case.check()
        assert ("where(" in hexcast_json("inspect", case.program, "--graph")["methods"][0]["graph"]) == is_masked


def test_a_bounded_result_goes_with_state_and_an_updated_input(export):
    class Counter(torch.nn.Module):
        def forward(self, x, seen, scratch):
            with torch.no_grad():
                y = chosen(x)
            scratch += 1
            return y, seen + y.shape[0], y[:, :2].T

    x = rows_with(5)
    case = export(Counter(), (x, torch.zeros(1), torch.zeros(2)))
    case.compile("--state", "seen=output_1")
    save_file({"x": torch.stack([x, x]), "scratch": torch.zeros(2, 2)}, case.inputs)
    actual = case.run("--updated-inputs", "--state-out", case.folder / "state.safetensors")
    assert np.array_equal(actual["output_0"], chosen(x).repeat(2, 1))
    assert np.array_equal(actual["output_2"], chosen(x)[:, :2].T.repeat(1, 2))
    assert actual["scratch"].tolist() == [[1, 1], [1, 1]]
    assert load_tensors(case.folder / "state.safetensors")["seen"].tolist() == [10]


def test_nms_breaks_ties_and_meets_its_threshold_as_torchvision_does(export):
    def function(x):
        return tuple(nms(x[:, :4], x[:, 4], threshold) for threshold in (0.0, 0.2, 1 / 3, 0.5))

    # On a coarse grid, many scores are equal, many boxes are empty, and many overlaps are exactly a threshold.
    inputs = [(rows_with(40, 150) * torch.tensor([0.5] * 4 + [9, 1])).round() for _ in range(2)]
    inputs[1][:, 2:4] -= 5
    inputs[1][:, 2:4] = inputs[1][:, 2:4].maximum(inputs[1][:, :2])
    inputs[1][::50, 4] = torch.tensor([torch.nan, -torch.inf, -0.0])
    check(export(function, inputs[0]), function, inputs)


def test_roi_align_samples_adaptively_and_takes_a_bounded_number_of_boxes(export):
    images = torch.randn(3, 5, 9, 11)

    def function(x):
        # Some boxes reach far outside the image, and some are under a pixel wide.
        rois = torch.cat([x[:, 5:], x[:, :2] - 6, x[:, :2] - 6 + (x[:, 2:4] - x[:, :2] - 8) ** 2], 1)
        settings = [(ratio, aligned) for ratio in (-1, 2) for aligned in (False, True)]
        return tuple(roi_align(images, boxes, 0.5, 3, 2, *s) for s in settings for boxes in (rois, rois[x[:, 4] > 0.5]))

    case = export(function, rows_with(5))
    check(case, function, [rows_with(count) for count in (5, 0, ROWS)])
    wrong = rows_with(5)
    wrong[3, 5] = 3
    save_file({"x": wrong}, case.inputs)
    assert "box 3 is for image 3" in hexcast_error("run", case.program, "--input", case.inputs)["message"]


def test_more_than_the_capacity_fails_the_run_unless_the_model_drops_it(export):
    def function(x):
        y = chosen(x)
        return (y[nms(y[:, :4], y[:, 4], 0.99)[:3]],)

    case = export(function, rows_with(4))
    report = check(
        case, function, [rows_with(6), rows_with(0)], "--capacity", 6, "--capacity", "nms=3", "--capacity", "no=1"
    )
    assert report["warnings"] == ["--capacity no=1 matches no mask or NMS"]
    assert hexcast_json("compare", case.model, case.program, "--input", case.inputs)["first_bad"] is None
    save_file({"x": torch.stack([rows_with(6), rows_with(7)])}, case.inputs)
    error = hexcast_error("run", case.program, "--input", case.inputs, "-o", case.folder / "out")
    assert error["code"] == "bad_input" and not (case.folder / "out").exists()
    assert "call 2 of 2" in error["message"] and "selects 7 items, but the program has room for 6" in error["message"]
    for text in ("0", "nms=", "=3", "3x"):
        assert (
            "--capacity takes"
            in hexcast_error("compile", case.model, "-o", case.program, "--capacity", text, status=2)["message"]
        )


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: chosen(x)[torch.tensor([3])], "an index is out of range"),
        (lambda x: chosen(x).view(4, 6) + x[:4], "does not fit"),
        (lambda x: chosen(x) + x[x[:, 4].flip(0) > 0.5][x[x[:, 4].flip(0) > 0.5][:, 5] < 5], "an assertion fails"),
    ],
)
def test_what_fails_in_pytorch_fails_the_run(export, function, message):
    sample = rows_with(4)
    case = export(function, sample)
    case.check()
    wrong = rows_with(3)
    wrong[:, 5] = 9
    save_file({"x": wrong}, case.inputs)
    shown = hexcast_error("run", case.program, "--input", case.inputs)["message"]
    assert re.match(rf"\w+ \(\w+\.py:\d+: .*{message}", shown), "the error starts with the node and its line"


def test_what_would_read_padding_is_refused_by_name(export):
    def function(x):
        y = chosen(x)
        return (
            y.median(0).values,
            y[:, 0].diag_embed(),
            (y @ y.T).reshape(-1),
            y.quantile(0.5),
            y.repeat(2, 1),
            y.T.argmax(),
            F.scaled_dot_product_attention(y.T, y.T, x.T[:, :1]),
        )

    case = export(function, rows_with(5))
    refused = {node["op"].split(".")[1]: node["reason"] for node in hexcast_json("inspect", case.model)["unsupported"]}
    assert set(refused) == {
        "median",
        "diag_embed",
        "reshape",
        "quantile",
        "repeat",
        "argmax",
        "scaled_dot_product_attention",
    }
    assert all("depends on the data" in reason for reason in refused.values())
    square = export(lambda x: chosen(x) @ chosen(x).T, rows_with(5))
    assert "several axes" in hexcast_error("compile", square.model, "-o", square.program)["message"]


@needs_emulator
def test_class_offsets_stay_in_float32_and_a_second_stage_returns_to_the_npu(export):
    class TwoStages(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.first, self.second = (
                torch.nn.Linear(6, 6),
                torch.nn.Sequential(torch.nn.Linear(6, 8), torch.nn.ReLU(), torch.nn.Linear(8, 2)),
            )

        def forward(self, x):
            y = x + self.first(x) / 1000
            keep = nms(y[:, :4] + (x[:, 5:] + 70) * 7680, y[:, 4], 0.1)
            return keep, self.second(y[keep])

    case = export(TwoStages(), rows_with(5))
    report = case.check(*NPU, min_db=40)
    assert (report["npu_partitions"], report["npu_mac_share"], report["warnings"]) == (2, 1, [])
    assert 1 < len(case.expected["output_0"]) < ROWS
