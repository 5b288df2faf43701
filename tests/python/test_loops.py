"""PyTorch's loops, which are unrolled: scan, associative_scan, map, while_loop and vmap."""

import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from torch import nn, tensor
from torch._higher_order_ops import associative_scan
from torch._higher_order_ops import map as map_rows
from torch._higher_order_ops.associative_scan import associative_scan_op
from torch.utils import _pytree as pytree

from harness import NPU, hexcast_error, hexcast_json, load_tensors, needs_emulator, sqnr_db


def agrees_on(case, function, *inputs):
    """Compares the compiled program with PyTorch on other inputs than the sample."""
    save_file({f"x_{i}": x for i, x in enumerate(inputs)}, case.inputs)
    got = case.run()
    for i, expected in enumerate(pytree.tree_leaves(function(*inputs))):
        assert sqnr_db(expected.numpy(), got[f"output_{i}"]) > 80, (i, inputs)


def refusal(case):
    return hexcast_error("compile", case.model, "-o", case.program)["message"]


def scan(step, carry, scanned, dim=0, reverse=False):
    """PyTorch's scan while exporting. Otherwise a plain loop, since the eager op takes seconds to compile itself."""
    if torch.compiler.is_exporting():
        return torch._higher_order_ops.scan(step, carry, scanned, dim=dim, reverse=reverse)
    steps = range(pytree.tree_leaves(scanned)[0].shape[dim])
    rows = [None for _ in steps]
    for i in reversed(steps) if reverse else steps:
        carry, rows[i] = step(carry, pytree.tree_map(lambda x, i=i: x.select(dim, i), scanned))
    return carry, pytree.tree_map(lambda *parts: torch.stack(parts, dim), *rows)


def linear_recurrence(earlier, later):
    return earlier[0] * later[0], earlier[1] * later[0] + later[1]


def scans(x, w):
    def two_carries(carries, rows):
        total, count = carries
        return (total.tanh() + rows[0] * w[0], count + 1), (total * rows[1], count * 2)

    def nested(carry, row):
        inner, rows = scan(lambda c, item: (c * 0.5 + item, c + w[1]), carry.sum(), row)
        return carry + inner, rows

    return (
        scan(two_carries, (torch.zeros(4, 5), tensor(0)), (x, x.cos())),
        scan(lambda c, row: (c @ w[:5, None].expand(5, 5) + row, c * row), torch.ones(3, 5), x, dim=1, reverse=True),
        scan(nested, torch.zeros(5), x[0]),
        map_rows(lambda row, w: (row.softmax(0) * w[2], row.argmax()), x, w),
    )


def associative_scans(x, w):
    return (
        associative_scan(linear_recurrence, (x.sigmoid(), x), dim=2, reverse=True, combine_mode="generic"),
        associative_scan(torch.matmul, x[:, :2, :2], dim=0, combine_mode="generic"),
        torch.vmap(torch.vmap(lambda row: row.softmax(0) @ w[:4]), in_dims=2)(x),
    )


@pytest.mark.parametrize("function", [scans, associative_scans])
def test_scans_and_maps(export, function):
    case = export(function, (torch.randn(3, 4, 5), torch.randn(6)))
    case.compile()
    agrees_on(case, function, torch.randn(3, 4, 5), torch.randn(6))


def test_an_associative_scan_as_a_gpu_exports_it(export):
    def function(x):
        pointwise = associative_scan_op(lambda a, b, c, d: list(linear_recurrence((a, b), (c, d))), [x.cos(), x], ())
        return pointwise, associative_scan_op(lambda a, b: [a @ b], [x[:5]], ())

    case = export(function, torch.randn(37, 2, 2))
    case.check()
    graph = hexcast_json("inspect", case.program, "--graph")["methods"][0]["graph"]
    assert graph.count("= add(") == 6, "a pointwise body is lowered once for each doubling"


def counted(x, limit):
    def outer(i, total):
        _, inner = torch.while_loop(lambda j, _: j < i, lambda j, y: (j + 1, y.sin() + limit), (i * 0, total.clone()))
        n = i.item()
        torch._check(n >= 0)
        torch._check(n < 4)
        return i + 1, inner + x[: n + 1].sum(0)

    return torch.while_loop(lambda i, _: i < 4, outer, (tensor(0), torch.zeros(3)))


def until_large(x, limit):
    """Row `k` does not exist once the loop has ended."""

    def step(i, k, total):
        return i + 1, k + 1, total + x.index_select(0, k[None])[0].abs()

    def goes_on(i, k, total):
        return ~((i >= 9) | (total.sum() >= limit)) & (k < 4)

    return torch.while_loop(goes_on, step, (tensor(0), (x[0, 0] > 0).long(), torch.zeros(3)))


def up_to_an_input(x, limit):
    count = limit.long().clamp(max=5)
    return torch.while_loop(lambda i, _: i < count, lambda i, y: (i + 1, y * 2 + i), (tensor(0), x.clone()))


@pytest.mark.parametrize("function", [counted, until_large, up_to_an_input])
def test_while_loops(export, function):
    case = export(function, (torch.randn(4, 3), tensor(3.0)))
    case.compile()
    for limit in -1.0, 1.0, 4.0, 100.0:
        agrees_on(case, function, torch.randn(4, 3), tensor(limit))


def test_each_step_draws_its_own_numbers(export):
    case = export(lambda x: map_rows(lambda row: row + torch.rand_like(row), x), torch.zeros(6, 4))
    case.compile()
    assert len(np.unique(case.run()["output_0"])) == 24


def test_a_loop_that_cannot_be_unrolled_is_refused(export):
    def endless(x):
        return torch.while_loop(lambda _, y: y.sum() < 9, lambda i, y: (i + 1, y.abs() + 1), (tensor(0), x))

    assert "Bound it with a counter" in refusal(export(endless, torch.ones(2)))
    long = export(lambda x: scan(lambda c, row: (c + row, c * row), tensor(0.0), x.expand(30000)), torch.ones(1))
    assert "30000 steps go over the limit" in refusal(long)
    message = refusal(export(lambda x: map_rows(torch.poisson, x), torch.ones(50, 2)))
    assert "aten.poisson" in message
    assert "more" not in message, "the body's node is listed once"


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(8, 8)

    def forward(self, x):
        return scan(lambda state, row: ((self.layer(state) + row).tanh(), (state + row).sin()), torch.zeros(8), x)[1]


def test_a_scan_trains(export):
    model, x, target = Recurrent(), torch.randn(6, 8), torch.randn(6, 8)
    case = export(model, x)
    case.compile("--train", "*", "--loss", "mse")
    save_file({"x": x, "target": target}, case.inputs)
    weights = case.folder / "weights.safetensors"
    hexcast_json("train", case.program, "--data", case.inputs, "-o", weights, "--optimizer", "sgd", "--lr", 1)
    nn.functional.mse_loss(model(x), target).backward()
    for name, trained in load_tensors(weights).items():
        parameter = model.get_parameter(name)
        assert sqnr_db(parameter.grad.numpy(), parameter.detach().numpy() - trained) > 70


@needs_emulator
def test_a_scan_is_one_npu_graph(export):
    case = export(Recurrent(), torch.randn(6, 8))
    report = case.check(*NPU, min_db=35)
    assert (report["npu_partitions"], report["cpu_nodes"]) == (1, [])
    hexcast_json("compare", case.model, case.program)
