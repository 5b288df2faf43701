"""What a .pt2 must not run, and what it fails to hold: pickled code, and a custom backward."""

import io
import os
import zipfile

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import hexcast
from harness import hexcast_error


def test_define_op_runs_nothing_from_the_files_pickles(export, tmp_path):
    class Marker:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    def quick_gelu(x, approximate):
        return x * torch.sigmoid(1.702 * x)

    x, marked = torch.randn(3), tmp_path / "marked.pt2"
    torch.save(((x,), {}, Marker()), sample := io.BytesIO())
    with zipfile.ZipFile(export(F.gelu, x).model) as source, zipfile.ZipFile(marked, "w") as archive:
        for name in source.namelist():
            archive.writestr(name, sample.getvalue() if "sample_inputs" in name else source.read(name))
    program = hexcast.compile(marked, define_op={"aten::gelu": quick_gelu}, no_verify=True)
    assert not (tmp_path / "ran").exists()
    torch.testing.assert_close(program(x), quick_gelu(x, "none"))


class Reverse(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return x.view_as(x)

    @staticmethod
    def backward(context, gradient):
        return -gradient


reverse = Reverse.apply


def hooked(x):
    x.register_hook(torch.neg)
    return x


class Adversary(nn.Module):
    def __init__(self, between=None):
        super().__init__()
        self.body, self.head, self.between = nn.Linear(3, 3), nn.Linear(3, 2), between

    def forward(self, x):
        x = self.body(x)
        return self.head(self.between(x) if self.between else Reverse.apply(x))


@pytest.mark.parametrize("between", [reverse, hooked])
def test_training_through_a_custom_backward_is_refused_in_python(between):
    model, x = Adversary(between), torch.randn(4, 3)
    with pytest.raises(hexcast.Error, match="drops the backward"):
        hexcast.compile(model, (x,), train="*", loss="mse")
    torch.testing.assert_close(hexcast.compile(model, (x,), train="head.*", loss="mse")(x), model(x))


def test_training_through_a_custom_backward_is_refused_by_the_command(export):
    case = export(Adversary(), torch.randn(4, 3))
    error = hexcast_error("compile", case.model, "-o", case.program, "--train", "*", "--loss", "mse")
    assert "drops the backward" in error["message"]
    case.compile("--train", "head.*", "--loss", "mse")
    case.check()
