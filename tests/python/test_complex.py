"""Fourier transforms and complex tensors against PyTorch. Each export holds many formulas, with an output for each."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from safetensors.numpy import save_file
from torch import fft, nn

from harness import hexcast_json, run_program, sqnr_db

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

INDICES = torch.tensor([3, 0, -1])


def pairs(z):
    return torch.view_as_real(z.resolve_conj()) if z.is_complex() else z.resolve_neg()


def check(export, formulas, *inputs, decompose=False):
    """The formulas take x, which is real, and z and w, which are complex."""

    def all_of(x, z, w):
        return {name: pairs(f(x, torch.view_as_complex(z), torch.view_as_complex(w))) for name, f in formulas.items()}

    case = export(all_of, inputs, decompose=decompose)
    assert case.compile()["sqnr_db"] > 100
    actual, expected = case.run(), case.expected
    scores = {name: sqnr_db(expected[f"output_{i}"], actual[f"output_{i}"]) for i, name in enumerate(formulas)}
    assert {name: score for name, score in scores.items() if score < 100} == {}


def random_inputs(*shape):
    return torch.randn(shape), torch.randn(*shape, 2), torch.randn(*shape, 2)


TRANSFORMS = {
    "fft": lambda x, z, w: fft.fft(z) + fft.ifft(w, norm="forward"),
    "of_reals": lambda x, z, w: fft.fft(x, dim=1, norm="ortho") + 2 * fft.ifft(x),
    "rfft": lambda x, z, w: fft.rfft(x, 37, 0, "forward"),
    "irfft": lambda x, z, w: fft.irfft(z) + fft.irfft(w, 11, norm="ortho")[..., 1:],
    "hermitian": lambda x, z, w: fft.ihfft(fft.hfft(z, 7) ** 2),
    "fft2": lambda x, z, w: fft.fft2(x) + fft.ifft2(z, norm="ortho"),
    "rfft2": lambda x, z, w: fft.irfft2(fft.rfft2(x, (4, 8)) ** 2, (6, -1), norm="forward"),
    "fftn": lambda x, z, w: fft.fftn(z, (2, 7), (2, 0)),
    "rfftn": lambda x, z, w: fft.irfftn(fft.rfftn(x).abs(), dim=(2, 1)),
    "hfftn": lambda x, z, w: fft.ihfftn(fft.hfft2(z) ** 2, (3, 5)),
    "shifts": lambda x, z, w: fft.fftshift(z, 1) * fft.fftfreq(6, 0.5) + fft.rfftfreq(11),
}


@pytest.mark.parametrize("decompose", [False, True])
def test_transforms(export, decompose):
    check(export, TRANSFORMS, *random_inputs(3, 5, 6), decompose=decompose)


def stft(x, *arguments, **options):
    return torch.stft(x, *arguments, **({"return_complex": True} | options))


def frames(z, bins):
    return z[:, : 9 * bins].reshape(2, bins, 9)


SHORT_TIME = {
    "plain": lambda x, z, w: stft(x[0], 16),
    "hann": lambda x, z, w: stft(x, 40, 16, window=torch.hann_window(40), normalized=True),
    "short_window": lambda x, z, w: stft(x, 15, 20, 10, torch.kaiser_window(10, False, 5), pad_mode="constant"),
    "both_sides": lambda x, z, w: stft(x, 12, 5, window=torch.bartlett_window(12), center=False, onesided=False),
    "aligned": lambda x, z, w: stft(x, 16, 4, 8, torch.blackman_window(8), center=False, align_to_window=True),
    "complex": lambda x, z, w: stft(z, 10, 3, window=w[0, :10], pad_mode="circular"),
    "one_frame": lambda x, z, w: stft(x, 150, 99, center=False, return_complex=False),
    "inverse": lambda x, z, w: torch.istft(frames(z, 9), 16, 6, window=torch.hann_window(16)),
    "longer": lambda x, z, w: torch.istft(frames(z, 8), 14, 5, 11, torch.hamming_window(11), True, True, length=44),
    "uncentred": lambda x, z, w: torch.istft(frames(z, 12)[0], 12, 5, center=False, length=40),
    "to_complex": lambda x, z, w: torch.istft(frames(z, 8), 8, 2, window=x[0, :8] ** 2 + 1, return_complex=True),
}


def test_short_time_transforms(export):
    check(export, SHORT_TIME, *random_inputs(2, 160))


@pytest.mark.slow
def test_decomposed_short_time_transforms(export):
    check(export, {name: SHORT_TIME[name] for name in ("hann", "inverse")}, *random_inputs(2, 160), decompose=True)


ARITHMETIC = {
    "sums": lambda x, z, w: (z + x - 2j).sub(w[0], alpha=3) + (1 - z) + -w,
    "products": lambda x, z, w: z * w * x * (2 - 1j) + z * z.conj(),
    "quotients": lambda x, z, w: z / w + x / z + w / 3 + z.reciprocal(),
    "polar": lambda x, z, w: torch.polar(z.abs() ** 0.3, w.angle()) + torch.complex(x[0], z.imag) * w.real,
    "powers": lambda x, z, w: z**2 + z**-3 + z**0.3 + w.sqrt() + z**w + z.square() + z**0,
    "exp_log": lambda x, z, w: torch.exp(1j * x) + z.exp() + w.log() + z.log10() + z.sgn(),
    "matmul": lambda x, z, w: z @ w.mH + torch.einsum("aij,akj,k->aik", z, w, z[0, :, 0]),
    "linear": lambda x, z, w: F.linear(z, w[0], w[1, :, 0]),
    "reductions": lambda x, z, w: z.sum(0) + w.mean((0, -1), keepdim=True) + z.cumsum(-1) * torch.norm(w, dim=0),
    "tests": lambda x, z, w: torch.stack([z == z.real, z != w, z.isnan(), (z / x.relu()).isfinite()]),
    "casts": lambda x, z, w: x.to(torch.complex64) * z + z.cdouble().cfloat() + w.float(),
    "factories": lambda x, z, w: torch.ones_like(z) + z.new_zeros(6) + torch.full((6,), 1 + 2j),
    "views": lambda x, z, w: z.permute(2, 0, 1)[1::2, -1].unsqueeze(-1).expand(3, 5, 2).flatten(1).T,
    "joins": lambda x, z, w: torch.cat([z, x, torch.stack(w.unbind(0)[::-1]).flip(-1).roll(1, 1)], -1),
    "indexing": lambda x, z, w: z[..., INDICES] + w.index_select(2, INDICES.abs()) + z.unfold(2, 2, 2)[..., 1],
    "masks": lambda x, z, w: F.pad(torch.where(x > 0, z, 1.5) + w.masked_fill(x < 1, 2j), (1, 2), value=3),
}


@pytest.mark.parametrize("decompose", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_arithmetic_and_movement(export, decompose):
    check(export, ARITHMETIC, *random_inputs(3, 5, 6), decompose=decompose)


def test_a_write_shows_through_every_view(export):
    def writes(x, z, w):
        z = z.clone()
        parts, conjugate, resolved = torch.view_as_real(z), z.conj(), z.conj().resolve_conj()
        z[0] *= w[1]
        z.imag[:, 1] = x[:, 0]
        parts[2, ..., 0] += 1
        z.mT[:, INDICES] = 1j
        conjugate[1].add_(w[0])
        resolved.zero_()
        return torch.stack([z, conjugate * 2, torch.view_as_complex(parts), z.real + resolved])

    check(export, {"writes": writes}, *random_inputs(3, 5, 6))


class Rotary(nn.Module):
    """Llama's table, a complex weight that is stored transposed, and complex state."""

    def __init__(self):
        super().__init__()
        self.register_buffer("table", torch.polar(torch.ones(9, 3), torch.outer(torch.arange(9.0), torch.rand(3))))
        self.weight = nn.Parameter(torch.randn(4, 3, dtype=torch.complex64).T[:, 1:])
        self.register_buffer("total", torch.zeros(3, dtype=torch.complex64))

    def forward(self, z):
        turned = (z * self.table[1 : 1 + z.shape[0]]) @ self.weight
        self.total += turned.sum(0)
        return turned.T * self.total[:, None]


def test_complex_inputs_outputs_weights_and_state_are_pairs(tmp_path):
    model, program, data = Rotary(), tmp_path / "program.hxp", tmp_path / "data.safetensors"
    shapes = {"z": {0: torch.export.Dim("rows", max=7)}}
    exported = torch.export.export(model, (torch.randn(4, 3, dtype=torch.complex64),), dynamic_shapes=shapes)
    torch.export.save(exported, tmp_path / "model.pt2")
    assert hexcast_json("compile", tmp_path / "model.pt2", "-o", program)["verified"]
    hexcast_json("compile", tmp_path / "model.pt2", "-o", program, "--shape", "z=5x3x2")
    calls = torch.randn(2, 5, 3, dtype=torch.complex64)
    save_file({"z": pairs(calls).numpy()}, data)
    expected = np.stack([pairs(model(z).detach()).numpy() for z in calls])
    assert sqnr_db(expected, run_program(program, data)["output_0"]) > 100
