"""--plugin: custom ops computed by C kernels."""

import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import Tensor, nn

from custom_ops import build_plugin
from harness import NPU, hexcast, hexcast_error, hexcast_json, needs_emulator, sqnr_db

SOURCE = Path(__file__).with_name("plugin_kernels.c")


@torch.library.custom_op("plugged::echo", mutates_args=())
def echo(
    xs: list[Tensor],
    out: Tensor,
    absent: Tensor | None,
    flag: bool,
    count: int,
    ratio: float,
    name: str,
    sizes: list[int],
    gains: list[float],
    dtype: torch.dtype,
) -> Tensor:
    return out.clone()


@torch.library.custom_op("plugged::fan", mutates_args=())
def fan(x: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    return (x > 0).long(), x * 1, x * 2, x * 3


@torch.library.custom_op("plugged::tally", mutates_args=["total", "counts"])
def tally(total: Tensor, x: Tensor, counts: Tensor) -> None:
    total += x
    counts += 1


@torch.library.custom_op("plugged::ramp", mutates_args=())
def ramp(length: int) -> Tensor:
    return torch.arange(length).float()


echo.register_fake(lambda xs, out, *_: torch.empty_like(out))
fan.register_fake(lambda x: (x.long().clone(), x.clone(), x.clone(), x.clone()))
ramp.register_fake(torch.empty)


@pytest.fixture(scope="module")
def plugin(tmp_path_factory):
    return "--plugin", build_plugin(SOURCE, tmp_path_factory.mktemp("plugin") / "kernels.so")


def check(case, plugin, *flags, min_db=80):
    report = case.compile(*plugin, *flags)
    actual = case.run(*plugin)
    assert min(sqnr_db(expected, actual[name]) for name, expected in case.expected.items()) >= min_db
    return report


def test_every_kind_of_argument_survives_the_file(export, plugin):
    def model(a, b):
        return echo([a, b], a.half(), None, True, -(2**40), 0.1, "it's é", [3, -4], [0.5], torch.int32)

    case = export(model, (torch.randn(2), torch.ones(3, dtype=torch.int64)))
    expected = (
        "the kernel of plugged::echo failed: called with xs=[xs#0:0/8,xs#1:10/24] out=out#2:0/8 absent=None flag=True "
        "count=-1099511627776 ratio=0.10000000000000001 name='it's é' sizes=[3,-4] gains=[0.5] dtype=dtype9"
    )
    assert (
        expected in hexcast_error("compile", case.model, "-o", case.program, "--input", case.inputs, *plugin)["message"]
    )
    case.compile(*plugin, "--no-verify")
    error = hexcast_error("run", case.program, "--input", case.inputs, *plugin)
    assert error["code"] == "bad_input"
    assert re.fullmatch(rf"echo \(\w+\.py:\d+: return module\(\*x\)\): {re.escape(expected)}", error["message"])


class Fanning(nn.Module):
    def __init__(self):
        super().__init__()
        self.before, self.after = nn.Linear(8, 8), nn.Linear(8, 8)

    def forward(self, x):
        signs, _, twice, thrice = fan(self.before(x).T)
        return self.after(twice.T + ramp(8) / 8), thrice, fan(x)[0], signs.sum() * 0


@pytest.mark.parametrize(
    ("flags", "min_db"),
    [
        ((), 80),
        (("--precision", "w8a8"), 25),
        pytest.param(NPU, 50, marks=needs_emulator),
        pytest.param((*NPU, "--precision", "w8a16"), 35, marks=[needs_emulator, pytest.mark.slow]),
    ],
)
def test_many_results_and_no_operands(export, plugin, flags, min_db):
    case = export(Fanning(), (torch.randn(4, 8),))
    check(case, plugin, *flags, *(("--calib", case.inputs) if "--precision" in flags else ()), min_db=min_db)
    nodes = hexcast_json("compare", case.model, case.program, *plugin, status=None)["nodes"]
    own = [node for node in nodes if node["name"] == "fan"]
    assert [(node["output"], node["backend"], node["local_sqnr_db"]) for node in own[-2:]] == [
        (2, "cpu", 999),
        (3, "cpu", 999),
    ]


@needs_emulator
def test_operands_beyond_float16_reach_the_kernel_unscaled(export, plugin):
    def model(x):
        return fan((x * 300).square())[2] / 1e5

    check(export(model, (torch.randn(4, 8),)), plugin, *NPU, min_db=50)


def test_a_kernel_writes_to_state_and_through_views(export, plugin, tmp_path):
    class Counting(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("counts", torch.arange(3))

        def forward(self, x):
            y = x * 2
            tally(y[0], x[1], self.counts)
            return y, self.counts * 2

    case = export(Counting(), (torch.randn(2, 3),))
    assert [state["name"] for state in check(case, plugin)["state"]] == ["counts"]

    forgetful = "--plugin", build_plugin(SOURCE, tmp_path / "forgetful.so", "-DWRITES=NULL")
    assert hexcast_error("run", case.program, "--input", case.inputs, *forgetful)["code"] == "version_skew"
    assert "`writes`" in hexcast_error("compile", case.model, "-o", case.program, *forgetful)["message"]


def test_only_a_library_that_is_named_is_loaded(export, plugin, tmp_path):
    case, mark = export(lambda x: fan(x)[2], (torch.randn(3),)), tmp_path / "mark"
    shutil.copy(plugin[1], case.folder)
    options = {"cwd": case.folder, "env": {"PLUGIN_MARK": mark, "LD_LIBRARY_PATH": plugin[1].parent}}
    case.compile(*plugin)
    assert b"kernels" not in case.program.read_bytes()
    for command in ("run", "bench"):
        message = hexcast_error(command, case.program, "--input", case.inputs, **options)["message"]
        assert re.search("plugged::fan needs its kernel.*--plugin", message)
    assert "op=plugged::fan" in hexcast("inspect", case.program, "--graph", **options).stdout
    assert not mark.exists()

    del options["env"]["LD_LIBRARY_PATH"]
    assert (
        "plugin"
        in hexcast(
            "bench", case.program, "--runs", 1, "--profile", "--plugin", "kernels.so", "--json", **options
        ).stdout
    )
    assert mark.exists()
    assert not hexcast_json("inspect", case.model, *plugin)["unsupported"]


def test_what_is_no_plugin_is_refused(export, tmp_path):
    case = export(nn.ReLU(), (torch.randn(3),))
    for library, words in [
        (tmp_path / "absent.so", "No such file"),
        (case.model, "must be a shared library"),
        (build_plugin(SOURCE, tmp_path / "nameless.so", "-Dhexcast_plugin=other"), "must define `hexcast_plugin`"),
        (build_plugin(SOURCE, tmp_path / "later.so", "-DVERSION=99"), "version 99 of plugin.h"),
    ]:
        assert words in hexcast_error("compile", case.model, "-o", case.program, "--plugin", library)["message"]


def test_training_is_refused_only_where_a_gradient_must_pass(export, plugin, tmp_path):
    class Model(Fanning):
        def forward(self, x):
            return self.after(fan(self.before(x))[3])

    class Gated(Fanning):
        def forward(self, x):
            y = self.before(x)
            return y * fan(y)[0]

    case = export(Model(), (torch.randn(4, 8),))
    error = hexcast_error("compile", case.model, "-o", case.program, *plugin, "--train", "*", "--loss", "mse")
    assert re.search("plugged.fan.default has no gradient.*--define-op", error["message"])

    case.compile(*plugin, "--train", "after.*", "--loss", "mse")
    x = torch.randn(16, 8).numpy()
    np.savez(tmp_path / "data.npz", x=x, target=x)
    data = "--data", tmp_path / "data.npz", "--eval", tmp_path / "data.npz"
    report = hexcast_json(
        "train", case.program, *data, "-o", tmp_path / "weights", "--steps", 100, "--lr", 0.02, *plugin
    )
    assert report["after"]["loss"] < report["before"]["loss"] / 2

    assert export(Gated(), (torch.randn(4, 8),)).compile(*plugin, "--train", "before.*", "--loss", "mse")["verified"]
