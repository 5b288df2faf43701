"""What quantizing does for a language model: which layers keep 8 bits, and what `decode` learns from `prefill`."""

import re

import numpy as np
import pytest
import torch
from safetensors.numpy import save_file
from torch import nn
from torch.nn import functional

from harness import NPU, hexcast_json, needs_emulator, run_program, sqnr_db

VOCABULARY, WIDTH, HIDDEN, SIZE, LAYERS, LENGTH = 200, 64, 128, 16, 6, 32


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = nn.RMSNorm(WIDTH)
        self.query, self.out = nn.Linear(WIDTH, WIDTH), nn.Linear(WIDTH, WIDTH)
        self.key, self.value = nn.Linear(WIDTH, SIZE), nn.Linear(WIDTH, SIZE)
        self.gate, self.up, self.down = (
            nn.Linear(WIDTH, 2 * HIDDEN),
            nn.Linear(WIDTH, 2 * HIDDEN),
            nn.Linear(2 * HIDDEN, WIDTH),
        )

    def forward(self, x):
        y = self.norm(x)
        q, k, v = (f(y).unflatten(2, (-1, SIZE)).transpose(1, 2) for f in (self.query, self.key, self.value))
        y = functional.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)
        x = x + self.out(y.transpose(1, 2).flatten(2))
        return x + self.down(functional.silu(self.gate(self.norm(x))) * self.up(self.norm(x)))


def language_model(outputs=VOCABULARY):
    blocks = (Block() for _ in range(LAYERS))
    return nn.Sequential(nn.Embedding(VOCABULARY, WIDTH), *blocks, nn.RMSNorm(WIDTH), nn.Linear(WIDTH, outputs))


def wide_layers(case, *flags):
    """The modules whose weights have 8 bits."""
    report = case.compile("--precision", "w4a16", "--calib", case.inputs, "--no-verify", *flags)
    graph = hexcast_json("inspect", case.program, "--graph")["methods"][0]["graph"]
    return set(re.findall(r"constant (\S+)\.weight : int8", graph)) - {"0"}, report


@pytest.mark.parametrize("target", [(), pytest.param((*NPU, "--no-estimate"), marks=needs_emulator)])
def test_the_head_values_keys_and_last_layer_keep_8_bits(export, target):
    case = export(language_model(), torch.randint(VOCABULARY, (1, LENGTH)))
    attention = {f"{block}.{name}" for block in range(1, LAYERS + 1) for name in ("key", "value")}
    wide, report = wide_layers(case, *target)
    assert wide == {f"{LAYERS + 2}", *attention, f"{LAYERS}.down"}
    assert report["npu_partitions"] == bool(target)


def test_a_table_that_the_model_converts_is_still_its_vocabulary(export):
    class Widened(nn.Embedding):
        def forward(self, tokens):
            return functional.embedding(tokens, self.weight.float())

    model = language_model()
    model[0] = Widened(VOCABULARY, WIDTH, dtype=torch.bfloat16)
    assert f"{LAYERS + 2}" in wide_layers(export(model, torch.randint(VOCABULARY, (1, LENGTH))))[0]


def test_pins_overrule_that_and_other_models_are_left_alone(export):
    tokens = torch.randint(VOCABULARY, (1, LENGTH))
    assert wide_layers(export(language_model(), tokens), "--pin", "*=w4a16")[0] == set()
    assert wide_layers(export(language_model(outputs=3), tokens))[0] == set()


def test_a_fix_raises_the_head_that_a_pin_kept_at_4_bits(export):
    case = export(language_model(), torch.randint(VOCABULARY, (1, LENGTH)))
    calib, compared, fix = (case.folder / name for name in ("calib.safetensors", "input.safetensors", "fix.json"))
    for path in (calib, compared):
        save_file({"input": torch.randint(VOCABULARY, (16, LENGTH)).numpy()}, path)
    data = ("--calib", calib, "--input", compared)
    floor = ("--min-sqnr", case.compile("--precision", "w4a16", "--pin", "*=w4a16", *data)["sqnr_db"] + 2)
    report = hexcast_json("compare", case.model, case.program, *data, *floor, "--save-fix", fix, status=3)
    fixed = case.compile(*data, *floor, "--config", fix)
    assert fixed["sqnr_db"] == pytest.approx(report["fix_trial"]["fixed_sqnr_db"], abs=0.5)


def correlated(rows, basis):
    return torch.randn(rows, len(basis)) @ basis + 0.01 * torch.randn(rows, basis.shape[1])


def test_one_huge_row_does_not_turn_compensation_off(export):
    """A language model's first token is such a row. Plain rounding gives 23 dB."""
    layer, basis = nn.Linear(128, 64), torch.randn(8, 128)
    calibration = correlated(1024, basis)
    calibration[0, 5] = 3000
    calibration, case = export(layer, calibration).inputs, export(layer, correlated(1024, basis))
    case.check("--precision", "w4a16", "--calib", calibration, "--no-verify", min_db=28)


@pytest.mark.parametrize(("precision", "rows", "least_db"), [("w4a16", 8, 32), ("w8a16", 600, 45)])
def test_a_very_wide_layer_is_rounded_in_pieces(export, precision, rows, least_db):
    layer, basis = nn.Linear(8224, rows), torch.randn(8, 8224)
    calibration, case = export(layer, correlated(256, basis)).inputs, export(layer, correlated(256, basis))
    case.check("--precision", precision, "--calib", calibration, "--no-verify", min_db=least_db)


def test_decode_takes_tokens_that_only_prefill_was_calibrated_on(tmp_path):
    class Decoder(nn.Module):
        def __init__(self):
            super().__init__()
            self.embedding, self.first = nn.Embedding(VOCABULARY, WIDTH), nn.Linear(WIDTH, WIDTH, bias=False)
            self.embedding.weight.data[0] /= 100
            self.register_buffer("cache", torch.zeros(1, LENGTH, WIDTH))

        def forward(self, tokens, positions):
            x = self.first(self.embedding(tokens))
            return x * x.sigmoid() + self.cache.index_copy_(1, positions, x).mean(1)

    def save_calls(name, tokens, length):
        positions = np.arange(len(tokens)).reshape(-1, length)
        save_file({"tokens": tokens.numpy()[positions][:, None], "positions": positions}, tmp_path / name)
        return tmp_path / name

    torch.manual_seed(0)
    model, tokens, count = Decoder(), torch.randint(VOCABULARY, (LENGTH,)), torch.export.Dim("count", max=LENGTH - 1)
    exported = torch.export.export(model, (tokens[None, :4], torch.arange(4)), dynamic_shapes=({1: count}, {0: count}))
    torch.export.save(exported, tmp_path / "model.pt2")
    hexcast_json(
        *("compile", tmp_path / "model.pt2", "-o", tmp_path / "model.hxp", "--pin", "*=w8a16", "--no-verify"),
        *("--shape", "prefill:tokens=1x16", "--calib", f"prefill={save_calls('p.safetensors', tokens, 16)}"),
        *("--shape", "decode:tokens=1x1", "--calib", f"decode={save_calls('d.safetensors', tokens[:1] * 0, 1)}"),
    )
    actual = run_program(tmp_path / "model.hxp", save_calls("test.safetensors", tokens, 1), "--method", "decode")
    model.cache.zero_()
    with torch.no_grad():
        expected = torch.cat([model(token.view(1, 1), torch.tensor([at])) for at, token in enumerate(tokens)])
    assert sqnr_db(expected.numpy(), actual["output_0"].reshape(expected.shape)) > 35
