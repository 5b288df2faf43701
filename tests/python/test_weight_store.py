"""How weights are held: in 16 bits while compiling, packed in the file, and never beside a context that has them."""

import copy
import shutil
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.numpy import save_file
from torch import nn

import hexcast as package
from harness import NPU, hexcast_error, hexcast_json, needs_emulator, run_program, sqnr_db

VOCABULARY, WIDTH, HIDDEN, LENGTH = 1024, 256, 2048, 8
TABLE, LAYERS = VOCABULARY * WIDTH, 2 * WIDTH * HIDDEN


class Tied(nn.Module):
    """A language model with one block, whose head is its embedding table."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.embedding = nn.Embedding(VOCABULARY, WIDTH)
        self.up = nn.Linear(WIDTH, HIDDEN)
        self.down = nn.Parameter(torch.randn(HIDDEN, WIDTH) / HIDDEN**0.5)  # transposed, as GPT-2 has it

    def forward(self, tokens):
        x = self.embedding(tokens)
        return (x + self.up(x).relu() @ self.down) @ self.embedding.weight.T


@dataclass
class Exported:
    path: Path
    calibration: Path
    inputs: Path
    expected: np.ndarray

    def compile(self, folder, *flags):
        program = folder / "model.hxp"
        hexcast_json("compile", self.path, "-o", program, *flags)
        return program

    def quantize(self, folder, *flags):
        return self.compile(folder, "--precision", "w4a16", "--calib", self.calibration, "--min-sqnr", 18, *flags)

    def first_bad(self, program):
        return hexcast_json("compare", self.path, program, "--input", self.inputs, "--min-sqnr", 18)["first_bad"]

    def score(self, program):
        return sqnr_db(self.expected, run_program(program, self.inputs)["output_0"].astype(np.float32))


@pytest.fixture(scope="module")
def tied(tmp_path_factory):
    class Widened(nn.Module):
        def __init__(self, model):
            super().__init__()
            self.model = model

        def forward(self, tokens):
            weights = {name: weight.float() for name, weight in self.model.named_parameters()}
            return torch.func.functional_call(self.model, weights, (tokens,))

    @cache
    def export(dtype=torch.bfloat16):
        folder, model = tmp_path_factory.mktemp("tied"), Tied().to(dtype)
        tokens = np.random.default_rng(0).integers(VOCABULARY, size=(65, 1, LENGTH))
        save_file({"tokens": tokens[1:]}, folder / "calibration.safetensors")
        save_file({"tokens": tokens[0]}, folder / "inputs.safetensors")
        torch.export.save(torch.export.export(Widened(model), (torch.tensor(tokens[1]),)), folder / "model.pt2")
        expected = copy.deepcopy(model).float()(torch.tensor(tokens[0])).detach().numpy()
        return Exported(
            folder / "model.pt2", folder / "calibration.safetensors", folder / "inputs.safetensors", expected
        )

    return export


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
def test_16_bit_weights_stay_in_16_bits_and_compute_in_float32(tied, tmp_path, dtype):
    program = tied(dtype).compile(tmp_path)
    assert program.stat().st_size < 2.05 * (TABLE + LAYERS)
    assert tied(dtype).score(program) > 110


def test_4_bit_weights_are_packed_and_a_tied_table_is_stored_once(tied, tmp_path):
    program = tied().quantize(tmp_path)
    assert program.stat().st_size < 0.6 * LAYERS + 1.1 * TABLE
    assert tied().score(program) > 18
    assert tied().first_bad(program) is None


@needs_emulator
def test_fp16_npu_weights_are_rebuilt_from_a_16_bit_model(tied, tmp_path):
    program = tied().compile(tmp_path, *NPU)
    assert not Path(f"{program}.debug").exists()
    assert tied().score(program) > 50
    assert hexcast_json("compare", tied().path, program)["first_bad"] is None


@needs_emulator
def test_only_compare_reads_the_weights_that_a_context_also_holds(tied, tmp_path):
    program, moved = tied().quantize(tmp_path, *NPU, "--require-npu"), tmp_path / "moved.hxp"
    assert program.stat().st_size < 0.6 * LAYERS + 1.65 * TABLE + 100_000
    assert tied().first_bad(program) is None

    loaded, debug_data = package.load(program), Path(f"{program}.debug").read_bytes()
    for _ in range(2):
        loaded.save(program)
    assert Path(f"{program}.debug").read_bytes() == debug_data

    shutil.copy(program, moved)
    assert tied().score(moved) > 18
    assert "moved.hxp.debug" in hexcast_error("compare", tied().path, moved)["message"]
    Path(f"{moved}.debug").write_bytes(b"\x89HXD\r\n\x1a\n" + bytes(100))
    assert "from another compile" in hexcast_error("compare", tied().path, moved)["message"]

    tied().quantize(tmp_path, *NPU, "--cpu-twin", "--no-verify")
    assert not Path(f"{program}.debug").exists()
    assert tied().first_bad(program) is None
    loaded.save(moved)
    assert Path(f"{moved}.debug").read_bytes() == debug_data

    Path(f"{program}.debug").write_text("the user's own")
    with pytest.raises(AssertionError, match="would replace"):
        tied().quantize(tmp_path, *NPU, "--no-verify")
    assert Path(f"{program}.debug").read_text() == "the user's own"
