"""Writes seeds for the fuzzers of models and programs: a sample of every OpInfo entry, and small networks.

seeds.py build/hexcast FOLDER
"""

import io
import itertools
import json
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

import safetensors.torch
import torch
import torch.nn.functional as F
from torch import nn

from conformance import opinfo, supplement
from conformance.exporting import Call, Group, evaluate

CALLS_PER_MODEL = 6
MOST_ELEMENTS = 400
QUANTIZED = ("w8a8", "w8a16", "w4a16")


class Network(nn.Module):
    def __init__(self, function, shape, *layers):
        super().__init__()
        self.function, self.shape, self.layers = function, shape, nn.ModuleList(layers)
        self.register_buffer("state", torch.zeros(shape))

    def forward(self, x):
        return self.function(self, x, *self.layers)


def attend(_, x, project, norm):
    heads = project(norm(x)).view(1, 5, 2, 4).transpose(1, 2)
    return F.scaled_dot_product_attention(heads, heads, heads, is_causal=True) + (heads @ heads.mT).softmax(-1) @ heads


def remember(self, x, table):
    rows = x.argmax(1)
    self.state.index_copy_(0, rows, table(rows))
    return self.state.gather(1, rows[:, None]) * x


def branch(_, x):
    return torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,))


def networks():
    image = (1, 4, 6, 5)
    return {
        "conv": Network(lambda _, x, a, b: b(a(x).relu() + x), image, nn.Conv2d(4, 4, 3, 1, 1), nn.Conv2d(4, 3, 1)),
        "depthwise": Network(lambda _, x, a: F.max_pool2d(F.hardswish(a(x)), 2), image, nn.Conv2d(4, 4, 3, groups=4)),
        "pools": Network(lambda _, x: F.avg_pool2d(F.pad(x, (1, 2)), 3, 2, 1) * x.mean((2, 3), True), image),
        "upward": Network(
            lambda _, x, a, b: F.interpolate(b(a(x)), (4, 7), mode="bilinear"),
            image,
            nn.ConvTranspose2d(4, 4, 2, 2),
            nn.GroupNorm(2, 4),
        ),
        "dense": Network(lambda _, x, a: torch.cat([F.gelu(a(x)), x[:, ::8].tanh()], 1), (3, 64), nn.Linear(64, 5)),
        "attention": Network(attend, (1, 5, 8), nn.Linear(8, 8), nn.LayerNorm(8)),
        "state": Network(remember, (4, 4), nn.Embedding(4, 4)),
        "branch": Network(branch, (2, 3)),
    }


def save(program, path, *, keep_sample=False):
    """Leaves out what makes a seed slow to read, and the paths in stack traces."""
    torch.export.save(program, whole := io.BytesIO())
    with zipfile.ZipFile(whole) as old, zipfile.ZipFile(path, "w") as new:
        for name in old.namelist():
            data = old.read(name)
            if name.endswith(".json"):
                tree = json.loads(data, object_hook=lambda o: {k: v for k, v in o.items() if k != "metadata"})
                data = json.dumps(tree, separators=(",", ":"))
            if name.endswith(".json") or "/data/weights/" in name or "/data/constants/" in name or keep_sample:
                new.writestr(zipfile.ZipInfo(name), data)


def fullest_sample(name):
    """The small sample with the most arguments, among the first few."""
    entry = opinfo.ENTRIES[name]
    dtype = next((dtype for dtype in opinfo.DTYPES if dtype in entry.supported_dtypes("cpu")), None)
    samples = itertools.islice(entry.sample_inputs("cpu", dtype), 12) if dtype and "sparse" not in name else ()
    calls = [Call(entry.op, (sample.input, *sample.args), sample.kwargs) for sample in samples]
    small = [call for call in calls if 0 < sum(tensor.numel() for tensor in call.tensors()) <= MOST_ELEMENTS]
    return max(small, key=lambda call: len(call.leaves) + sum(t.dim() for t in call.tensors()), default=None)


def write_calls(samples, path):
    try:
        save(torch.export.export(Group(samples), tuple(x for sample in samples for x in sample.inputs)), path)
    except Exception:
        if half := len(samples) // 2:
            write_calls(samples[:half], path.with_stem(path.stem + "a"))
            write_calls(samples[half:], path.with_stem(path.stem + "b"))


def main():
    binary, folder = sys.argv[1], Path(sys.argv[2])
    for name in ("pt2", "hxp"):
        (folder / name).mkdir(parents=True, exist_ok=True)

    def compile_seed(model, suffix, *flags):
        """Some models hold an op that is refused. They seed the importer alone."""
        command = [binary, "compile", model, "-o", folder / "hxp" / f"{model.stem}{suffix}.hxp", "--no-verify", *flags]
        subprocess.run(command, capture_output=True, check=False)

    torch.manual_seed(0)
    for name, network in networks().items():
        model, x = folder / "pt2" / f"{name}.pt2", torch.randn(network.shape)
        dynamic = [{0: torch.export.Dim("rows")}] if name == "dense" else None
        save(torch.export.export(network.eval(), (x,), dynamic_shapes=dynamic), model, keep_sample=bool(dynamic))
        compile_seed(model, "_trainable", "--train", "*", "--loss", "mse")
        with tempfile.NamedTemporaryFile(suffix=".safetensors") as data:
            safetensors.torch.save_file({"x": x}, data.name)
            for precision in QUANTIZED:
                compile_seed(model, f"_{precision}", "--precision", precision, "--calib", data.name)
    compile_seed(folder / "pt2" / "conv.pt2", "_npu", "--soc", "SM8650", "--cpu-twin", "--no-cache")

    calls = [fullest_sample(name) for name in opinfo.ENTRIES]
    calls += [call for entry in supplement.ENTRIES.values() for call in itertools.islice(entry(), 3)]
    samples = [sample for call in calls if call and (sample := evaluate(call))]
    for first in range(0, len(samples), CALLS_PER_MODEL):
        write_calls(samples[first : first + CALLS_PER_MODEL], folder / "pt2" / f"ops_{first}.pt2")
    for model in sorted((folder / "pt2").iterdir()):
        compile_seed(model, "")


if __name__ == "__main__":
    main()
