"""Writes seeds for the fuzzers of models and programs: OpInfo's samples, ONNX's node tests, and small networks.

seeds.py build/hexcast FOLDER
"""

import io
import itertools
import json
import shutil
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
from onnx_conformance import checking, difference, fused_graphs, standard_graphs

CALLS_PER_MODEL = 6
MOST_ELEMENTS = 400
MOST_ONNX_BYTES = 4096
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


def filter_signal(_, x):
    window = torch.hann_window(8)
    spectrum = torch.stft(x, 8, 4, window=window, return_complex=True)
    return torch.fft.irfft(spectrum * spectrum.abs(), dim=1)


def select(_, x):
    return x[x[:, 0] > 0] * 2, x.T[:, x[:, 1] < 0], (x > 1).nonzero()


def detect(_, x):
    boxes = x[0, 0, :, :4].cumsum(1)
    kept = torch.ops.torchvision.nms(boxes, x[0, 1, :, 0], 0.5)
    return torch.ops.torchvision.roi_align(x, F.pad(boxes[kept], (1, 0)), 1.0, 2, 3, 2, True)


def decode(self, x):
    position = x[0, 0, :1, 0].abs().clamp(max=3).long()
    cache = self.state.index_copy_(2, position, x[:, :, :1])
    return F.scaled_dot_product_attention(x[:, :, 1:2], cache, cache, (torch.arange(4) <= position)[None])


def declare_vision_ops():
    """Exporting them takes only their shapes, and not torchvision."""
    torch.library.define("torchvision::nms", "(Tensor dets, Tensor scores, float iou_threshold) -> Tensor")
    torch.library.define(
        "torchvision::roi_align",
        "(Tensor input, Tensor rois, float spatial_scale, SymInt pooled_height, SymInt pooled_width, "
        "int sampling_ratio, bool aligned) -> Tensor",
    )
    torch.library.register_fake(
        "torchvision::nms", lambda x, *_: x.new_empty(torch.library.get_ctx().new_dynamic_size(), dtype=torch.int64)
    )
    torch.library.register_fake(
        "torchvision::roi_align", lambda x, rois, _, high, wide, *__: x.new_empty(rois.shape[0], x.shape[1], high, wide)
    )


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
        "signal": Network(filter_signal, (1, 24)),
        "select": Network(select, (5, 3)),
        "detect": Network(detect, image),
        "decode": Network(decode, (1, 2, 4, 8)),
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


def compile_seed(binary, model, suffix, *flags):
    """Some models hold an op that is refused. They seed the importer alone."""
    program = model.parents[1] / "hxp" / f"{model.stem}{suffix}.hxp"
    subprocess.run([binary, "compile", model, "-o", program, "--no-verify", *flags], capture_output=True, check=False)


def write_networks(binary, folder):
    declare_vision_ops()
    for name, network in networks().items():
        model, x = folder / f"{name}.pt2", torch.randn(network.shape)
        dynamic = [{0: torch.export.Dim("rows")}] if name == "dense" else None
        save(torch.export.export(network.eval(), (x,), dynamic_shapes=dynamic), model, keep_sample=bool(dynamic))
        compile_seed(binary, model, "_trainable", "--train", "*", "--loss", "mse")
        with tempfile.NamedTemporaryFile(suffix=".safetensors") as data:
            safetensors.torch.save_file({"x": x}, data.name)
            for precision in QUANTIZED:
                compile_seed(binary, model, f"_{precision}", "--precision", precision, "--calib", data.name)
    compile_seed(binary, folder / "conv.pt2", "_npu", "--soc", "SM8650", "--cpu-twin", "--no-cache")


def write_ops(folder):
    calls = [fullest_sample(name) for name in opinfo.ENTRIES]
    calls += [call for entry in supplement.ENTRIES.values() for call in itertools.islice(entry(), 3)]
    samples = [sample for call in calls if call and (sample := evaluate(call))]
    for first in range(0, len(samples), CALLS_PER_MODEL):
        write_calls(samples[first : first + CALLS_PER_MODEL], folder / f"ops_{first}.pt2")


def write_onnx(folder):
    models = {}
    for case in checking.all_cases():
        models[case.name], _ = checking.with_constants(case, checking.setting_names(case.model.graph.node[0]))
    for build, seed in itertools.product(standard_graphs.BUILDERS + fused_graphs.BUILDERS, range(4)):
        graph = difference.Graph()
        models[f"{build.__name__}_{seed}"] = graph.model(build(graph, difference.Draw(seed)))
    for name, model in models.items():
        if model.ByteSize() <= MOST_ONNX_BYTES:
            (folder / f"{name}.onnx").write_bytes(model.SerializeToString())


def main():
    binary, folder = sys.argv[1], Path(sys.argv[2])
    for name in ("pt2", "hxp", "pte", "onnx"):
        (folder / name).mkdir(parents=True, exist_ok=True)
    for model in Path(__file__).parents[1].glob("cases/pte/*/model.pte"):
        shutil.copyfile(model, folder / "pte" / f"{model.parent.name}.pte")
    write_onnx(folder / "onnx")
    torch.manual_seed(0)
    write_networks(binary, folder / "pt2")
    write_ops(folder / "pt2")
    for model in sorted((folder / "pt2").iterdir()):
        compile_seed(binary, model, "")


if __name__ == "__main__":
    main()
