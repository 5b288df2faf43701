"""The lowering choices for transformers: each comes up where it should, and leaves the results as they were."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from harness import NPU, hexcast, hexcast_json, needs_emulator

pytestmark = needs_emulator
WHOLE = (*NPU, "--require-npu", "--no-verify", "--no-estimate")


class Block(nn.Module):
    """A transformer's block, with a fused projection. `attend` gets q, k and v as [batch, heads, tokens, features]."""

    def __init__(self, width, heads, key_heads=None):
        super().__init__()
        self.heads, self.key_heads = heads, key_heads or heads
        self.norm, self.out = nn.LayerNorm(width), nn.Linear(width, width)
        self.qkv = nn.Linear(width, width + 2 * self.key_heads * width // heads)
        self.mlp = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, width), nn.GELU(), nn.Linear(width, width))
        with torch.no_grad():
            self.qkv.weight.mul_(2.5)  # so that attention is far from an average

    def attend(self, q, k, v, mask):
        return F.scaled_dot_product_attention(q, k, v, mask, enable_gqa=True)

    def mix(self, x, mask):
        heads = self.qkv(x).unflatten(2, (self.heads + 2 * self.key_heads, -1)).transpose(1, 2)
        q, k, v = heads.split([self.heads, self.key_heads, self.key_heads], 1)
        return self.out(self.attend(q, k, v, mask).transpose(1, 2).flatten(2))

    def forward(self, x, mask=None):
        x = 0.1 * x + self.mix(self.norm(x), mask)
        return x + self.mlp(x)


class Rotary(Block):
    def attend(self, q, k, v, mask):
        angles = torch.arange(q.shape[2])[:, None] * 0.7 ** torch.arange(q.shape[3] // 2).repeat(2)
        q, k = (x * angles.cos() + torch.cat([-x.chunk(2, 3)[1], x.chunk(2, 3)[0]], 3) * angles.sin() for x in (q, k))
        return F.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)


class Windows(Block):
    """Attends within the windows of a square image, which is rolled first."""

    def __init__(self, side, window, shift, heads=2):
        super().__init__(32 * heads, heads)
        self.count, self.window, self.shift = side // window, window, shift
        self.bias = nn.Parameter(torch.randn(self.count**2, heads, window**2, window**2))

    def mix(self, x, mask):
        n, w = self.count, self.window
        windows = x.roll((-self.shift, -self.shift), (1, 2)).view(n, w, n, w, -1).transpose(1, 2)
        mixed = super().mix(windows.reshape(n * n, w * w, -1), self.bias).view(n, n, w, w, -1)
        return mixed.transpose(1, 2).reshape(x.shape).roll((self.shift, self.shift), (1, 2))


class Cosine(Windows):
    """Without a shift, the keys of each window have very unlike lengths, and the first is all zeros."""

    def attend(self, q, k, v, mask):
        k = k if self.shift else k * torch.cat([torch.zeros(1), torch.logspace(-3, 2, k.shape[2] - 1)])[:, None]
        scores = F.normalize(q, dim=-1) @ F.normalize(k, dim=-1).mT * torch.tensor([4.0, 9.0])[:, None, None]
        return (scores + mask).softmax(-1) @ v


class Unfolded(nn.Module):
    """Gives each place in a 2 by 3 patch a sequence of its own, while the image is channels-first, and undoes that."""

    def __init__(self):
        super().__init__()
        self.before, self.mix, self.after = nn.Conv2d(8, 16, 1), nn.Linear(16, 16), nn.Conv2d(16, 8, 3)
        self.places = nn.Parameter(torch.randn(12, 20, 1))

    def forward(self, x):
        patches = self.before(x).reshape(-1, 2, 4, 3).transpose(1, 2).reshape(2, 16, 20, 6).transpose(1, 3)
        tokens = self.mix(patches.reshape(12, 20, 16) + self.places).view(2, 6, 20, 16)
        return self.after(tokens.transpose(1, 3).reshape(-1, 4, 2, 3).transpose(1, 2).reshape(2, 16, 10, 12))


class Patches(nn.Module):
    """Merges patches of pixels into channels, column by column, in both of the ways that Swin is written."""

    def forward(self, x):
        x = torch.cat([x[:, i::2, j::2] for j in (0, 1) for i in (0, 1)], 3).tanh()
        n, h, w, c = x.shape
        x = x.view(n, h // 3, 3, w // 2, 2, c).permute(0, 1, 3, 4, 2, 5).flatten(3)
        return F.layer_norm(x, x.shape[3:])


def convolutions(*layers):
    return nn.Sequential(*(part for arguments in layers for part in (nn.Conv1d(*arguments), nn.GELU())))


def some_queries_blind(*shape):
    return (torch.rand(shape) < 0.7) & (torch.rand(*shape[:-1], 1) < 0.8)


# Each case makes a model and its inputs, and names choices that must be on in fp16 and in w8a8.
CASES = {
    "odd_length": (lambda: (Block(64, 2), torch.randn(1, 37, 64)), "split-projections fold-query-scale token-grid"),
    "narrow_heads": (lambda: (Block(48, 4), torch.randn(1, 261, 48)), "split-heads token-grid"),
    "batch": (lambda: (Block(64, 2), torch.randn(3, 13, 64), torch.rand(3, 1, 1, 13) < 0.7), "split-heads"),
    "blind": (lambda: (Block(64, 2), torch.randn(1, 21, 64), some_queries_blind(21, 21)), "split-heads token-grid"),
    "blind_by_head": (lambda: (Block(64, 2), torch.randn(2, 9, 64), some_queries_blind(2, 2, 9, 9)), "split-heads"),
    "one_token": (lambda: (Block(64, 2), torch.randn(1, 1, 64)), "split-heads"),
    "rotary": (lambda: (Rotary(128, 4, 2), torch.randn(1, 19, 128)), "split-heads fold-query-scale"),
    "windows": (lambda: (Windows(8, 4, 0), torch.randn(1, 8, 8, 64)), "merge-windows"),
    "shifted_windows": (lambda: (Windows(9, 3, 1), torch.randn(1, 9, 9, 64)), "merge-windows"),
    "many_windows": (lambda: (Windows(18, 6, 3), torch.randn(1, 18, 18, 64)), "split-heads"),
    "cosine": (lambda: (Cosine(8, 4, 2), torch.randn(1, 8, 8, 64)), "cosine-as-norms merge-windows"),
    "unfolded": (lambda: (Unfolded(), torch.randn(2, 8, 10, 12)), "merge-transposes"),
    "patches": (lambda: (Patches(), torch.randn(1, 18, 20, 32)), "merge-patches"),
    "narrow_patches": (lambda: (Patches(), torch.randn(2, 6, 12, 3)), "merge-patches"),
    "long": (lambda: (Rotary(32, 1), torch.randn(1, 1030, 32)), "token-grid query-blocks"),
    "long_rows": (
        lambda: (convolutions((8, 16, 3, 1, 1), (16, 16, 4, 2, 1), (16, 16, 5, 1, 6, 3, 16)), torch.randn(1, 8, 1200)),
        "fold-long-rows",
    ),
}


@pytest.mark.parametrize(
    ("precision", "min_db"), [("fp16", 38), ("w8a8", 20), pytest.param("w8a16", 33, marks=pytest.mark.slow)]
)
@pytest.mark.parametrize("name", CASES)
def test_a_choice_keeps_the_results(export, name, precision, min_db):
    make, choices = CASES[name]
    model, *inputs = make()
    case = export(model.eval(), tuple(inputs))
    flags = [word for choice in choices.split() for word in ("--lowering", f"{choice}=on")]
    calibration = () if precision == "fp16" else ("--calib", case.inputs)
    report = case.check(*WHOLE, "--precision", precision, *calibration, *flags, min_db=min_db)
    assert set(choices.split()) <= {choice["name"] for choice in report["lowering"]}


def test_cosine_attention_takes_keys_of_any_length(export):
    report = export(Cosine(8, 4, 0).eval(), (torch.randn(1, 8, 8, 64),)).check(*WHOLE, min_db=38)
    assert "cosine-as-norms" in [choice["name"] for choice in report["lowering"]]


def test_the_debugger_and_pins_find_the_layers_of_a_padded_grid(export):
    case = export(Block(64, 2).eval(), (torch.randn(1, 37, 64),))
    case.compile(*NPU, "--no-estimate", "--precision", "w8a8", "--calib", case.inputs, "--pin", "qkv=w8a16")
    graph = hexcast("inspect", case.program, "--graph").stdout
    assert sum("linear(" in line and "uint16[1,5,8,64]" in line for line in graph.splitlines()) == 3
    nodes = hexcast_json("compare", case.model, case.program, "--input", case.inputs)["nodes"]
    scores = {node["module"]: node["sqnr_db"] for node in nodes}
    assert all(scores[module] > 20 for module in ("norm", "out", "mlp.0", "mlp.3"))
