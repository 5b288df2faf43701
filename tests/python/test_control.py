"""What may fail a run, and what may not: assertions, the branch not taken, and the best box of an empty frame."""

import sys

import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from torch import nn, tensor

from harness import NPU, ROOT, hexcast_json, needs_emulator

sys.path.append(str(ROOT / "examples" / "detector"))
import torchvision_ops

torchvision_ops.define()


def give(case, *inputs):
    names = [info["name"] for info in hexcast_json("inspect", case.program)["methods"][0]["inputs"]]
    save_file({name: x.contiguous() for name, x in zip(names, inputs, strict=True)}, case.inputs)


def failure(case, *inputs):
    give(case, *inputs)
    return case.run_failure()


class Asserting(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(3, 3)
        self.register_buffer("floor", torch.zeros(3))  # which only the assertion reads

    def forward(self, x, n):
        torch._assert_async((x > self.floor).all(), "x must be positive")
        count = n.item()
        torch._check(count <= 5)
        return self.layer(x) * count


@pytest.mark.parametrize("flags", [(), pytest.param(NPU, marks=needs_emulator)], ids=["cpu", "npu"])
def test_an_assertion_about_the_data_fails_the_run(export, flags):
    case = export(Asserting(), (torch.rand(3) + 1, tensor(2)))
    case.check(*flags, min_db=40)
    assert "x must be positive" in failure(case, tensor([1.0, -1, 1]), tensor(2))
    assert "<= 5" in failure(case, torch.ones(3), tensor(6))


def test_an_assertion_that_is_proven_costs_nothing(export):
    def body(x):
        count = (x > 0).sum().item()
        torch._check(count >= 0)
        torch._check(count <= x.shape[0])
        torch._assert_async(torch.ones(()))
        return x * count

    case = export(body, torch.randn(4))
    case.check()
    assert "check" not in hexcast_json("inspect", case.program, "--graph")["methods"][0]["graph"]


def test_an_assertion_that_an_index_repeats_is_left_to_the_index(export):
    def body(x, position):
        first = position.item()
        torch._check(first >= 0)
        torch._check(first + 2 <= len(x))
        return x[first : first + 2] * 2

    x = torch.randn(5)
    case = export(body, (x, tensor(3)))
    case.check()
    assert "check" not in hexcast_json("inspect", case.program, "--graph")["methods"][0]["graph"]
    for position in (-1, 4):
        assert "out of range" in failure(case, x, tensor(position))


def test_a_class_out_of_range_has_no_one_hot_row(export):
    case = export(lambda x: nn.functional.one_hot(x, 3), tensor([2, 0]))
    case.check()
    assert "out of range" in failure(case, tensor([3, 0]))


def asserting(x, i):
    torch._assert_async((i < 3).all(), "out of range")
    torch._assert_async((i >= 0).all(), "negative")
    return x + 1


def test_a_mask_selects_in_each_branch_and_after_them(export):
    def body(x, mask):
        chosen = torch.cond(x[0] > 0, lambda x, m: x[m].sum(), lambda x, m: -x[m].sum(), (x, mask))
        return chosen, x[mask].prod()

    mask = tensor([False, True, True])
    case = export(body, (tensor([1.0, 2, 3]), mask))
    case.check()
    give(case, tensor([-1.0, 2, 3]), mask)
    assert [result.tolist() for result in case.run().values()] == [-5, 6]


def test_the_branch_not_taken_cannot_fail(export):
    def nested(x, i):
        return torch.cond(i.min() > 0, lambda x, i: x * x[i], lambda x, i: x + 2, (x, i))

    branches = (
        lambda x, i: x * x[i],
        lambda x, i: x.index_add(0, i, x[:1]),
        lambda x, i: x * x.gather(0, i),
        lambda x, i: x * (5 // (i - 7)),
        asserting,
        nested,
    )

    def body(x, i):
        return [torch.cond(i.max() < 3, branch, lambda x, i: x + 5, (x, i)) for branch in branches]

    x = torch.arange(3.0)
    case = export(body, (x, tensor([1])))
    case.check()
    give(case, x, tensor([7]))
    assert [result.tolist() for result in case.run().values()] == [[5, 6, 7]] * len(branches)
    assert "index -9 is out of range" in failure(case, x, tensor([-9]))


def kept(boxes, scores):
    mask = scores > 0.5
    return boxes[mask], scores[mask], torch.ops.torchvision.nms(boxes[mask], scores[mask], 0.5)


BOXES = tensor([[0.0, 0, 10, 10], [1, 1, 11, 11], [50, 50, 60, 60]])


def test_the_best_boxes_may_be_fewer_than_asked_for(export):
    def body(*inputs):
        boxes, scores, keep = kept(*inputs)
        best, two = boxes[keep[:1]], boxes[keep][:2]
        return (
            *(keep[:1], keep[1:2], best, two),
            torch.cat([best * 2, scores[keep[:1]].unsqueeze(1)], 1),
            (two[:, 2:] - two[:, :2]).prod(1).long(),
            two.sum(0),
        )

    case = export(body, (BOXES, tensor([0.9, 0.8, 0.7])))
    case.compile()
    for scores in tensor([[0.1, 0.1, 0.1], [0.6, 0.9, 0.1], [0.6, 0.7, 0.9]]):
        give(case, BOXES, scores)
        actual = case.run()
        for index, expected in enumerate(body(BOXES, scores)):
            np.testing.assert_array_equal(actual[f"output_{index}"], expected.numpy(), strict=True)


def test_an_op_that_needs_the_assumed_box_checks_for_it(export):
    def body(*inputs):
        boxes, _, keep = kept(*inputs)
        return BOXES - boxes[keep[:1]]

    case = export(body, (BOXES, tensor([0.9, 0.8, 0.7])))
    case.check()
    assert "fewer boxes" in failure(case, BOXES, torch.zeros(3))


def test_a_dictionary_of_hints_changes_nothing(export):
    from torch._higher_order_ops.hints_wrap import hints_wrapper

    def hinted(x, y):
        return hints_wrapper(lambda a, b: (a * b).sin(), (x + 1, y), {}, hints={"tile": 4, "unit": "npu"}) - y

    export(hinted, (torch.randn(3, 4), torch.randn(4))).check()
