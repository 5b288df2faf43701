"""Decoders with a KV cache: a tiny one, written in each of the ways that real ones are."""

import math
import re
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file, save_file
from torch import nn
from torch.nn import functional

from harness import NPU, hexcast, hexcast_error, hexcast_json, needs_emulator, run_program, sqnr_db

VOCABULARY, WIDTH, HEADS, GROUPS, SIZE, LAYERS = 96, 64, 4, 2, 16, 2
CHUNK, LENGTH = 12, 20
SHAPES = ("--shape", f"prefill:tokens=1x{CHUNK}", "--shape", "decode:tokens=1x1")
TOKENS = np.random.default_rng(0).integers(VOCABULARY, size=LENGTH + CHUNK)


def repeat_heads(x):
    return x[:, :, None].expand(-1, -1, HEADS // GROUPS, -1, -1).reshape(1, HEADS, -1, SIZE)


class Layer(nn.Module):
    def __init__(self, style, length, dtype):
        super().__init__()
        self.style = style
        self.norm = nn.RMSNorm(WIDTH)
        self.query, self.out, self.up, self.down = (nn.Linear(WIDTH, WIDTH, bias=False) for _ in range(4))
        self.key, self.value = (nn.Linear(WIDTH, GROUPS * SIZE, bias=False) for _ in range(2))
        shape = (1, length, GROUPS, SIZE) if style == "item" else (1, GROUPS, length, SIZE)
        self.register_buffer("keys", torch.zeros(shape, dtype=dtype))
        self.register_buffer("values", torch.zeros(shape, dtype=dtype))

    def store(self, stored, rows, positions):
        rows = rows.to(stored.dtype)
        if self.style == "item":
            first = positions[0].item()
            torch._check(first >= 0)
            torch._check(first + rows.shape[2] <= stored.shape[1])
            stored[:, first : first + rows.shape[2]] = rows.transpose(1, 2)
            return stored.transpose(1, 2).float()
        if self.style == "index_put":
            stored[:, :, positions] = rows
        elif self.style == "scatter":
            stored.scatter_(2, positions.view(1, 1, -1, 1).expand_as(rows), rows)
        else:
            stored.index_copy_(2, positions, rows)
        return stored.float()

    def forward(self, x, positions, angles, shown):
        def rotate(x):
            return x * angles.cos() + torch.cat((-x[..., SIZE // 2 :], x[..., : SIZE // 2]), -1) * angles.sin()

        y = self.norm(x)
        q, k, v = (f(y).view(1, x.shape[1], -1, SIZE).transpose(1, 2) for f in (self.query, self.key, self.value))
        q, k, v = 4 * rotate(q), self.store(self.keys, rotate(k), positions), self.store(self.values, v, positions)
        if self.style == "index_put":
            scores = q @ repeat_heads(k).mT / math.sqrt(SIZE) + torch.where(shown, 0, torch.finfo(torch.float32).min)
            y = scores.softmax(-1) @ repeat_heads(v)
        else:
            y = functional.scaled_dot_product_attention(q, repeat_heads(k), repeat_heads(v), shown)
        x = x + 4 * self.out(y.transpose(1, 2).flatten(2))
        return x + self.down(functional.silu(self.up(self.norm(x))))


class Decoder(nn.Module):
    def __init__(self, style, length, dtype):
        super().__init__()
        torch.manual_seed(0)
        self.length = length
        self.embedding, self.head = nn.Embedding(VOCABULARY, WIDTH), nn.Linear(WIDTH, VOCABULARY)
        self.layers = nn.ModuleList(Layer(style, length, dtype) for _ in range(LAYERS))
        self.register_buffer("frequencies", (100 ** -torch.linspace(0, 1, SIZE // 2)).repeat(2))
        self.register_buffer("count", torch.tensor(0) if style == "counter" else None)

    def forward(self, tokens, positions):
        if self.count is not None:
            positions = self.count + torch.arange(tokens.shape[1])
            self.count.add_(tokens.shape[1])
        x, shown = self.embedding(tokens), torch.arange(self.length) <= positions[:, None]
        if self.layers[0].style == "sink":  # a trained model's first position stands out so
            x = x + 100 * (positions[:, None] == 0) * self.embedding.weight[0]
        for layer in self.layers:
            x = layer(x, positions, positions[:, None].float() * self.frequencies, shown)
        return self.head(x)


def save_calls(path, first, end, length, tokens=TOKENS):
    positions = np.arange(first, end).reshape(-1, length)
    save_file({"tokens": tokens[positions][:, None], "positions": positions}, path)
    return path


@dataclass
class Exported:
    path: Path
    model: Decoder

    def compile(self, folder, *flags, shapes=SHAPES):
        """The program, and its report."""
        program = folder / "decoder.hxp"
        return program, hexcast_json("compile", self.path, "-o", program, *shapes, *flags)

    def logits(self, tokens):
        with torch.no_grad():
            if self.model.count is not None:
                self.model.count.zero_()
            return self.model(torch.tensor(tokens)[None], torch.arange(len(tokens)))[0].numpy()

    def calibration(self, folder):
        prefill, decode = save_calls(folder / "p.safetensors", 0, CHUNK, CHUNK), folder / "d.safetensors"
        return "--calib", f"prefill={prefill}", "--calib", f"decode={save_calls(decode, CHUNK, LENGTH, 1)}"


@pytest.fixture(scope="module")
def decoder(tmp_path_factory):
    @cache
    def export(style="index_copy", length=LENGTH, dtype=torch.float32):
        model, path = Decoder(style, length, dtype).eval(), tmp_path_factory.mktemp(style) / "decoder.pt2"
        count = torch.export.Dim("count", max=length - 1)
        sample = (torch.tensor(TOKENS[:5])[None], torch.arange(5))
        torch.export.save(torch.export.export(model, sample, dynamic_shapes=({1: count}, {0: count})), path)
        return Exported(path, model)

    return export


def predict(program, end=LENGTH, step=1):
    """The logits of a prefill and the decode steps after it."""
    calls, state = program.with_name("calls.safetensors"), program.with_name("state.safetensors")
    first = run_program(program, save_calls(calls, 0, CHUNK, CHUNK), "--method", "prefill", "--state-out", state)
    rest = run_program(program, save_calls(calls, CHUNK, end, step), "--method", "decode", "--state-in", state)
    return np.concatenate([logits["output_0"].reshape(-1, VOCABULARY) for logits in (first, rest)])


def assert_the_end_is_an_error(program):
    for method, first, length in (("decode", LENGTH, 1), ("prefill", LENGTH - CHUNK + 1, CHUNK)):
        calls = save_calls(program.with_name("calls.safetensors"), first, first + length, length)
        message = hexcast_error("run", program, "--method", method, "--input", calls)["message"]
        assert re.search(rf"index {LENGTH} is out of range .* length {LENGTH}, in .*layers.0.keys", message), message


def decode_graph(program):
    """The lines of the last method's graph, without those inside an NPU partition."""
    text = hexcast("inspect", program, "--graph").stdout
    return [line for line in text[text.rindex("\n%0 = input") :].splitlines() if line.startswith("%")]


def cache_sized_ops(program):
    whole = rf"\[1,(\d+,)*{LENGTH},(\d+,)*{SIZE}\]"
    return {line.split(" = ")[1].split("(")[0].split()[0] for line in decode_graph(program) if re.search(whole, line)}


STYLES = (
    "index_copy",
    "index_put",
    "item",
    *(pytest.param(style, marks=pytest.mark.slow) for style in ("scatter", "counter")),
)


@pytest.mark.parametrize("style", STYLES)
def test_methods_share_a_cache_that_is_never_copied(decoder, tmp_path, style):
    program, report = decoder(style).compile(tmp_path)
    assert report["verified"] and report["sqnr_db"] > 100
    assert sqnr_db(decoder(style).logits(TOKENS[:LENGTH]), predict(program)) > 100
    assert cache_sized_ops(program) <= {
        "state",
        "scatter",
        "scatter_elements",
        "permute",
        "reshape",
    }  # the last are views
    if style != "counter":
        assert_the_end_is_an_error(program)


@needs_emulator
@pytest.mark.parametrize("style", STYLES)
def test_the_npu_returns_only_new_rows(decoder, tmp_path, style):
    program, report = decoder(style).compile(tmp_path, *NPU, "--require-npu", "--no-verify")
    assert (report["npu_partitions"], report["cpu_nodes"]) == (2, [])
    assert sqnr_db(decoder(style).logits(TOKENS[:LENGTH]), predict(program)) > 40
    assert cache_sized_ops(program) <= {"state", "scatter", "scatter_elements"}
    if style != "counter":
        assert_the_end_is_an_error(program)


@needs_emulator
def test_the_npu_checks_tokens_and_takes_several_at_a_step(decoder, tmp_path):
    program, report = decoder().compile(tmp_path, *NPU, shapes=(*SHAPES[:3], "decode:tokens=1x2"))
    assert report["verified"] and report["sqnr_db"] > 40
    body = hexcast("inspect", program, "--graph").stdout.split("npu=decode")[1].split("return")[0]
    assert not re.search(r"scatter\(.*: float", body)
    assert sqnr_db(decoder().logits(TOKENS[:LENGTH]), predict(program, step=2)) > 40
    calls = save_calls(tmp_path / "calls.safetensors", 0, 2, 2, np.array([1, VOCABULARY]))
    assert "embedding.weight" in hexcast_error("run", program, "--method", "decode", "--input", calls)["message"]


@pytest.mark.parametrize(
    ("dtype", "target", "stored"),
    [
        (torch.bfloat16, (), "float32"),
        pytest.param(torch.float16, (), "float32", marks=pytest.mark.slow),
        pytest.param(torch.bfloat16, NPU, "float16", marks=needs_emulator),
        pytest.param(torch.float16, NPU, "float16", marks=[needs_emulator, pytest.mark.slow]),
    ],
)
def test_a_narrow_cache_is_not_converted_at_each_step(decoder, tmp_path, dtype, target, stored):
    program, report = decoder(dtype=dtype).compile(tmp_path, *target)
    assert report["verified"] and {state["dtype"] for state in report["state"]} == {stored}
    assert report["npu_partitions"] == (2 if target else 0) and not report["warnings"]
    assert sqnr_db(decoder(dtype=dtype).logits(TOKENS[:LENGTH]), predict(program)) > 35
    assert cache_sized_ops(program) == {"state", "scatter"}


@needs_emulator
def test_auto_judges_a_decoder_fairly_and_its_config_keeps_the_wide_cache(decoder, tmp_path):
    flags, config = (*NPU, "--no-verify", "--no-estimate", *decoder().calibration(tmp_path)), tmp_path / "chosen.json"
    auto = ("--precision", "auto", "--min-sqnr", 10, "--pin", "*=w8a16", "--save-config", config)
    model = (decoder().path, "-o", tmp_path / "auto.hxp", *SHAPES)
    chosen = hexcast_json("compile", *model, *flags, *auto, status=3)  # prefill has only one call
    assert chosen["cross_validation"]["sqnr_db"] > 30  # a fold with no call at position 0 would score 14
    assert {state["dtype"] for state in chosen["state"]} == {"uint16"}
    assert decoder().compile(tmp_path, *flags, "--config", config)[1]["state"] == chosen["state"]


@needs_emulator
def test_the_cpu_predicts_the_quantized_npu(decoder, tmp_path):
    flags = ("--precision", "w4a16", "--min-sqnr", 12, *decoder().calibration(tmp_path))
    program, _ = decoder().compile(tmp_path, *flags)
    on_cpu = predict(program)
    assert sqnr_db(decoder().logits(TOKENS[:LENGTH]), on_cpu) > 12
    assert cache_sized_ops(program) == {"state", "scatter"}

    program, report = decoder().compile(tmp_path, *flags, *NPU, "--require-npu", "--no-verify")
    assert report["npu_partitions"] == 2 and {state["dtype"] for state in report["state"]} == {"uint8"}
    assert sqnr_db(on_cpu, predict(program)) > 35
    assert cache_sized_ops(program) == {"state", "scatter"}
    assert_the_end_is_an_error(program)


@needs_emulator
@pytest.mark.slow
def test_what_the_npu_writes_does_not_grow_with_the_cache(decoder, tmp_path):
    short, long = (decoder(length=n).compile(tmp_path, *NPU, "--no-verify")[1]["partitions"][1] for n in (256, 2048))
    assert long["ddr"]["write_bytes"] == short["ddr"]["write_bytes"]
    assert long["ddr"]["read_bytes"] > short["ddr"]["read_bytes"]


@needs_emulator
@pytest.mark.parametrize("precision", ["fp16", pytest.param("w8a16", marks=pytest.mark.slow)])
def test_each_call_takes_the_shortest_length_that_holds_it(decoder, tmp_path, precision):
    model, tokens = decoder(length=256), np.random.default_rng(1).integers(VOCABULARY, size=6 * CHUNK)
    chunks = save_calls(tmp_path / "chunks.safetensors", 0, len(tokens), CHUNK, tokens)
    steps = save_calls(tmp_path / "steps.safetensors", 0, len(tokens), 1, tokens)
    data = ("--calib", f"prefill={chunks}", "--calib", f"decode={steps}", "--no-verify") if precision != "fp16" else ()
    flags = ("--precision", precision, "--attention-lengths", 3, "--no-estimate")
    program, report = model.compile(tmp_path, *NPU, *flags, *data)
    assert [[graph["length"] for graph in part["shorter_lengths"]] for part in report["partitions"]] == [[32, 64]] * 2

    state, expected = tmp_path / "state.safetensors", model.logits(tokens)
    for method, calls in (("prefill", chunks), ("decode", steps)):
        logits = run_program(program, calls, "--method", method, "--state-out", state)["output_0"]
        assert min(map(sqnr_db, expected, logits.reshape(expected.shape))) > 30
    if precision != "fp16":
        return

    # In fp16 a mask cannot hide such huge keys, so a call goes wrong exactly if its graph reads that far.
    caches = {name: cache.copy() for name, cache in load_file(state).items()}
    caches["layers.0.keys"][:, :, 40:42] = [[6e4], [-6e4]]
    save_file(caches, state)
    calls = save_calls(tmp_path / "calls.safetensors", 31, 33, 1, tokens)
    logits = run_program(program, calls, "--method", "decode", "--state-in", state, "--skip-input-check")["output_0"]
    assert sqnr_db(expected[31], logits.reshape(2, -1)[0]) > 30
    assert not sqnr_db(expected[32], logits.reshape(2, -1)[1]) > 30


@needs_emulator
def test_an_unchecked_program_prepares_only_its_shared_context(decoder, tmp_path):
    flags = ("--weight-sharing", "always", "--attention-lengths", 2, "--no-verify", "--no-estimate", "--no-cache")
    _, report = decoder(length=256).compile(tmp_path, *NPU, *flags)
    assert report["prepare"]["runs"] == 1
    assert [(part["context"], part["shorter_lengths"]) for part in report["partitions"]] == [(0, [{"length": 64}])] * 2


def test_decode_is_verified_on_the_cache_that_prefill_fills(decoder, tmp_path):
    _, prefill, _, decode = decoder().calibration(tmp_path)
    flags = ("--precision", "w4a16", "--calib", prefill, "--calib", decode, "--input", prefill, "--input", decode)
    program, report = decoder().compile(tmp_path, *flags, "--min-sqnr", 12)
    measured = sqnr_db(decoder().logits(TOKENS[:LENGTH])[CHUNK:], predict(program)[CHUNK:])
    assert report["methods"][1]["outputs"][0]["sqnr_db"] == pytest.approx(measured, abs=0.01)


def test_tokens_are_judged_by_the_logits_on_that_same_cache(decoder, tmp_path):
    class Greedy(Decoder):
        def forward(self, tokens, positions):
            logits = super().forward(tokens, positions)
            return logits, logits.topk(VOCABULARY // 2).indices

    sample, count = (torch.tensor(TOKENS[:5])[None], torch.arange(5)), torch.export.Dim("count", max=LENGTH - 1)
    greedy = Exported(tmp_path / "greedy.pt2", Greedy("index_copy", LENGTH, torch.float32))
    torch.export.save(torch.export.export(greedy.model, sample, dynamic_shapes=({1: count}, {0: count})), greedy.path)
    _, prefill, _, decode = decoder().calibration(tmp_path)
    data = ("--input", prefill, "--input", decode, "--min-sqnr", 5)
    program, report = greedy.compile(tmp_path, "--precision", "w4a16", "--calib", prefill, "--calib", decode, *data)
    logits, tokens = report["methods"][1]["outputs"]
    assert tokens["sqnr_db"] == pytest.approx(logits["sqnr_db"], abs=0.01)

    compared = hexcast_json("compare", greedy.path, program, "--method", "decode", *data)
    assert compared["methods"][0]["outputs"][0]["sqnr_db"] == pytest.approx(logits["sqnr_db"], abs=1.5)


def test_decode_is_calibrated_for_the_first_position_too(decoder, tmp_path):
    program, _ = decoder("sink").compile(tmp_path, "--precision", "w8a16", *decoder().calibration(tmp_path))
    logits = run_program(program, save_calls(tmp_path / "calls.safetensors", 0, CHUNK, 1), "--method", "decode")
    assert sqnr_db(decoder("sink").logits(TOKENS[:CHUNK]), logits["output_0"].reshape(CHUNK, -1)) > 25


def test_two_static_exports_share_the_cache(decoder, tmp_path):
    for name, length in (("decode", 1), ("prefill", CHUNK)):
        sample = (torch.tensor(TOKENS[:length])[None], torch.arange(length))
        torch.export.save(torch.export.export(decoder().model, sample), tmp_path / f"{name}.pt2")
    models, program = [f"{name}={tmp_path / name}.pt2" for name in ("decode", "prefill")], tmp_path / "decoder.hxp"
    assert hexcast_json("compile", *models, "-o", program)["sqnr_db"] > 100
    assert sqnr_db(decoder().logits(TOKENS[:LENGTH]), predict(program)) > 100


def test_state_files_hold_the_cache(decoder, tmp_path):
    program, _ = decoder().compile(tmp_path)
    predict(program)
    decoder().logits(TOKENS[:CHUNK])
    keys = load_file(tmp_path / "state.safetensors")["layers.1.keys"]
    assert sqnr_db(decoder().model.layers[1].keys[:, :, :CHUNK].numpy(), keys[:, :, :CHUNK]) > 100
