"""State that one method writes and another reads, as an encoder's does for its decoder."""

import pytest
import torch
from safetensors.torch import save_file
from torch import nn

from harness import NPU, hexcast, hexcast_json, needs_emulator, run_program, sqnr_db


class Translator(nn.Module):
    def __init__(self, dtype=torch.float32):
        super().__init__()
        torch.manual_seed(0)
        self.write, self.read = nn.Linear(64, 64), nn.Linear(64, 64)
        self.register_buffer("memory", torch.zeros(1, 1, 16, 64, dtype=dtype))

    def encode(self, x):
        if self.memory.dtype == torch.float32:
            self.memory.copy_(self.write(x))
        else:
            self.memory.index_copy_(2, x[0, 0, :, 0].argsort(), self.write(x).to(self.memory.dtype))
        return x * 2

    def decode(self, x):
        memory = self.memory.float()
        return self.read(nn.functional.scaled_dot_product_attention(x, memory, memory).sin())


class Files:
    """Each method is exported to a file of its own, and gets data that export never saw."""

    def __init__(self, folder, model):
        self.folder, self.model, self.program = folder, model, folder / "program.hxp"
        self.data = {"encode": 4 * torch.randn(8, 1, 16, 64), "decode": torch.randn(8, 1, 1, 64)}
        for name, calls in self.data.items():
            model.forward = getattr(model, name)
            torch.export.save(torch.export.export(model, (torch.randn_like(calls[:1]),)), folder / f"{name}.pt2")
            save_file({"x": calls}, folder / f"{name}.safetensors")
            save_file({"x": calls[:1].clone()}, folder / f"{name}_first.safetensors")

    def flags(self, flag, suffix=""):
        return [word for name in self.data for word in (flag, f"{name}={self.folder / name}{suffix}.safetensors")]

    def compile(self, *flags, order=("decode", "encode")):
        models = [f"{name}={self.folder / name}.pt2" for name in order]
        return hexcast_json("compile", *models, "-o", self.program, *flags)

    @torch.no_grad()
    def measure(self):
        state = self.folder / "state.safetensors"
        run_program(self.program, self.folder / "encode_first.safetensors", "--method", "encode", "--state-out", state)
        actual = run_program(
            self.program, self.folder / "decode_first.safetensors", "--method", "decode", "--state-in", state
        )
        self.model.encode(self.data["encode"][:1])
        return sqnr_db(self.model.decode(self.data["decode"][:1]).numpy(), actual["output_0"])


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    return Files(tmp_path_factory.mktemp("translator"), Translator())


@pytest.mark.parametrize("order", [("encode", "decode"), ("decode", "encode")])
def test_a_buffer_is_state_in_the_method_that_only_reads_it(files, order):
    files.compile(order=order)
    assert files.measure() > 100


def test_a_16_bit_cache_is_widened_in_the_reader_too(tmp_path):
    files = Files(tmp_path, Translator(torch.bfloat16))
    files.compile()
    assert files.measure() > 30


def test_a_buffer_of_another_model_is_not_shared_for_its_name(files, export):
    other = Translator()
    other.memory, other.forward = torch.randn(1, 1, 5, 64), other.decode
    case = export(other, torch.randn(1, 1, 1, 64))
    hexcast("compile", f"encode={files.folder}/encode.pt2", f"other={case.model}", "-o", case.program)
    assert sqnr_db(case.expected["output_0"], case.run("--method", "other")["output_0"]) > 100


def test_the_reader_is_calibrated_and_checked_on_what_the_writer_leaves(files):
    report = files.compile("--precision", "w8a16", *files.flags("--calib"), *files.flags("--input", "_first"))
    assert files.measure() > 26
    assert report["methods"][0]["outputs"][0]["sqnr_db"] == pytest.approx(files.measure(), abs=0.01)


@needs_emulator
def test_a_fault_that_empty_state_hides_is_repaired(files, wrap_qnn):
    wrap_qnn(miscompute="sin.*")
    files.compile(*NPU)
    assert files.measure() > 40


@needs_emulator
def test_the_npu_stores_keys_in_8_bits_unless_large_queries_would_magnify_the_error(tmp_path):
    class WithoutSine(Translator):  # a sine keeps the attention before it in float
        def decode(self, x):
            return self.read(nn.functional.scaled_dot_product_attention(x, self.memory, self.memory))

    files, flags = Files(tmp_path, WithoutSine()), (*NPU, "--precision", "w8a16", "--no-estimate")
    (memory,) = files.compile(*flags, *files.flags("--calib"))["state"]
    assert memory["dtype"] == "uint8" and files.measure() > 30

    save_file({"x": 100 * files.data["decode"]}, tmp_path / "large.safetensors")
    data = (*files.flags("--calib")[:2], "--calib", f"decode={tmp_path / 'large.safetensors'}")
    (memory,) = files.compile(*flags, *data, "--no-verify")["state"]
    assert memory["dtype"] == "uint16"


@pytest.mark.parametrize("target", [(), pytest.param(NPU, marks=needs_emulator)])
def test_compare_sees_the_state_that_the_writer_leaves(files, target):
    files.compile(*target, "--precision", "w8a16", *files.flags("--calib"))
    command = "compare", files.folder / "decode.pt2", files.program
    for flags, warning_count in ((files.flags("--input", "_first"), 0), ((), 1)):
        report = hexcast_json(*command, *flags)
        (attention,) = (node for node in report["nodes"] if node["name"] == "scaled_dot_product_attention")
        assert 20 < attention["sqnr_db"] < 200  # on zeros it would be exact
        assert len(report["warnings"]) == warning_count


def test_with_state_a_holdout_scores_only_the_calls_that_were_kept_out(export):
    class Smoother(nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = nn.Linear(8, 8)
            self.register_buffer("last", torch.zeros(1, 8))

        def forward(self, x):
            y = self.layer(x + self.last)
            self.last.copy_(x)
            return y

    model = Smoother()
    case = export(model, torch.zeros(1, 8))
    calls = torch.randn(12, 8) * torch.tensor([8.0] * 8 + [1.0] * 4)[:, None]
    save_file({"x": calls}, case.inputs)
    report = case.compile("--precision", "w8a8", "--calib", case.inputs, "--holdout", 3, "--min-sqnr", 0)
    with torch.no_grad():
        expected = torch.cat([model(x[None]) for x in calls])
    assert report["sqnr_db"] == pytest.approx(sqnr_db(expected[9:].numpy(), case.run()["output_0"][9:]), abs=0.01)
