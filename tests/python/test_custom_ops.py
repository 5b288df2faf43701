"""--define-op: custom ops computed by exported bodies; and the example, by those and by its plug-in."""

import pytest
import torch
from pitfalls import Model
from safetensors.torch import save_file
from torch import Tensor, nn
from torch.export import Dim

from harness import NPU, hexcast_error, hexcast_json, needs_emulator, run_program, sqnr_db


def mixed(xs, gain, power, axes, mode):
    total = (xs[0] - xs[1] * gain) ** power
    return total, total.sum(axes) if mode == "sum" else total.mean(axes)


@torch.library.custom_op("tests::mix", mutates_args=())
def mix(xs: list[Tensor], gain: float, power: int, axes: list[int], mode: str) -> tuple[Tensor, Tensor]:
    return mixed(xs, gain, power, axes, mode)


mix.register_fake(mixed)


@torch.library.custom_op("tests::accumulate", mutates_args=["total"])
def accumulate(total: Tensor, x: Tensor) -> None:
    total += x


@torch.library.custom_op("tests::ripple", mutates_args=())
def ripple(x: Tensor) -> Tensor:
    return torch.sinc(x)


ripple.register_fake(torch.sinc)


class MixBody(nn.Module):
    def forward(self, xs, gain, power, axes, mode):
        return mixed(xs, gain, power, axes, mode)


def pair(*shape, dtype=torch.float32):
    return [torch.randn(shape, dtype=dtype), torch.randn(shape, dtype=dtype)]


@pytest.fixture
def define(tmp_path):
    def save(op, body, *arguments, **options):
        path = tmp_path / f"body{len(list(tmp_path.glob('body*')))}.pt2"
        torch.export.save(torch.export.export(body, arguments, **options), path)
        return "--define-op", f"{op}={path}"

    return save


@needs_emulator
@pytest.mark.parametrize(("precision", "min_db"), [("fp16", 50), ("w8a8", 25)])
@pytest.mark.parametrize(("way", "partitions"), [("bodies", 1), ("plugin", 3)])
def test_the_example_on_the_npu(example, way, partitions, precision, min_db):
    calibration = ("--calib", example.inputs) if precision == "w8a8" else ()
    report = example.compile(*NPU, "--precision", precision, *calibration, *getattr(example, way))
    assert (report["npu_partitions"], report["verified_on"], report["warnings"]) == (partitions, "emulator", [])
    assert [node["name"] for node in report["cpu_nodes"]] == (["mul3", "clip_and_reduce"] if way == "plugin" else [])
    assert example.worst_db(*(example.plugin if way == "plugin" else ())) >= min_db


def test_inspect_compare_and_training_see_the_bodies(example):
    assert hexcast_json("inspect", example.model)["unsupported"]
    assert not hexcast_json("inspect", example.model, *example.bodies)["unsupported"]
    example.compile(*example.bodies)
    assert example.worst_db() > 80
    comparison = hexcast_json("compare", example.model, example.program, *example.bodies)
    assert comparison["first_bad"] is None
    assert "my_ops.mul3.default" in [node["op"] for node in comparison["nodes"]]
    assert example.compile(*example.bodies, "--train", "stem.*", "--loss", "mse")["trainable"]


def test_compare_refuses_other_bodies(example, define):
    other = define("my_ops::mul3", nn.Tanh(), torch.randn(1, 32, 28, 28))
    example.compile(*example.bodies)
    for flags in [(*other, *example.bodies), (example.bodies[1], *example.plugin)]:
        assert "other bodies" in hexcast_error("compare", example.model, example.program, *flags)["message"]


def test_the_kernel_takes_the_calls_that_no_body_fits(example, define):
    too_small = define("my_ops::mul3", nn.Tanh(), torch.randn(1))
    example.compile(*too_small, example.bodies[1], *example.plugin)
    graph = hexcast_json("inspect", example.program, "--graph")["methods"][0]["graph"]
    assert "op=my_ops::mul3" in graph and "op=my_ops::clip_and_reduce" not in graph
    assert example.worst_db(*example.plugin) > 80


def test_an_op_without_a_definition_is_reported_with_its_schema_and_the_three_ways(example):
    message = hexcast_error("compile", example.model, "-o", example.program)["message"]
    assert "my_ops::mul3(Tensor x) -> Tensor" in message
    assert "my_ops::clip_and_reduce(Tensor x, int low, float high, int[] axes, str mode) -> (Tensor, Tensor)" in message
    for way in ("--define-op my_ops::mul3=BODY.pt2", "--plugin LIBRARY.so", "--qnn-op my_ops::mul3=PACKAGE::TYPE"):
        assert way in message


def test_each_call_takes_the_body_with_its_arguments(export, define):
    def model(a, b):
        first, sums = mix([a, b], 0.5, 2, [0, 2], "sum")
        return sums, *mix([first[:2], b[:2]], 0.5, 2, [0, 2], "sum"), *mix([b, a], 0.5, 3, [1], "mean")

    rows = {0: Dim("rows")}
    shapes = ([rows, rows], None, None, [None, None], None)
    summing = define("tests::mix", MixBody(), pair(5, 4, 2), 0.5, 2, [0, 2], "sum", dynamic_shapes=shapes)
    averaging = define("tests::mix", MixBody(), pair(3, 4, 2), 0.5, 3, [1], "mean")
    export(model, pair(3, 4, 2)).check(*averaging, *summing)


def test_body_for_other_arguments_is_refused(export, define):
    case = export(lambda a, b: mix([a, b], 0.5, 2, [0], "sum"), pair(3, 2))
    for arguments, words in [
        ((pair(3, 2), 0.25, 2, [0], "sum"), "other arguments"),
        ((pair(3, 2), 0.5, 2, [1], "sum"), "other arguments"),
        ((pair(3, 2), 0.5, 2, [0], "mean"), "other arguments"),
        ((pair(3, 2, dtype=torch.float64), 0.5, 2, [0], "sum"), "other arguments"),
        ((pair(4, 2), 0.5, 2, [0], "sum"), "fixed size 4"),
    ]:
        body = define("tests::mix", MixBody(), *arguments)
        message = hexcast_error("compile", case.model, "-o", case.program, *body)["message"]
        assert words in message
        assert "(xs=[float32[3,2], float32[3,2]], gain=0.5, power=2, axes=[0], mode='sum')" in message
    error = hexcast_error("compile", case.model, "-o", case.program, "--define-op", "mix", status=None)
    assert "NAMESPACE::OP=BODY.pt2" in error["message"]


class Ripple(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.tensor([0.0, 0.25, 1.5]))

    def forward(self, x):
        return ripple(self.weight * x).sum()


def test_a_body_has_the_gradient_that_its_ops_have_in_the_model(export, define):
    model, x = Ripple(), torch.ones(3)
    case, training = export(model, x), ("--train", "*", "--loss", "model")
    case.compile(*training, *define("tests::ripple", Model(lambda _, x: torch.sinc(x)), x))
    save_file({"x": x, "train.scale": torch.ones(())}, case.inputs)
    actual = run_program(case.program, case.inputs, "--method", "train")["weight"]
    torch.sinc(model.weight).sum().backward()
    assert sqnr_db(model.weight.grad.numpy(), actual) > 80

    noisy = define("tests::ripple", nn.Dropout().train(), x)
    assert "random numbers" in hexcast_error("compile", case.model, "-o", case.program, *training, *noisy)["message"]


def test_op_that_writes_its_argument(export, define):
    class Body(nn.Module):
        def forward(self, total, x):
            total += x

    class Swapped(nn.Module):
        def forward(self, x, total):
            total += x

    def model(x):
        y = x * 2
        accumulate(y[0], x[1])
        return y

    case = export(model, (torch.randn(2, 3),))
    case.check(*define("tests::accumulate", Body(), *pair(3)))
    swapped = define("tests::accumulate", Swapped(), *pair(3))
    assert "in order" in hexcast_error("compile", case.model, "-o", case.program, *swapped)["message"]
