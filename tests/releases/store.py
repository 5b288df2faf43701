"""Stores what a user of this release would have on disk, with PyTorch's results, for later releases to open.

Run it once for each new format version, with tests/python in PYTHONPATH and a new folder. An earlier version's folder
is never written again.
"""

import argparse
import json
import re
import runpy
import shutil
import tempfile
import zipfile
from pathlib import Path

import numpy as np
import safetensors.torch
import torch
import torch.nn.functional as F
from PIL import Image
from torch import nn

import generators
from custom_ops import EXAMPLE, build_plugin, load_example
from harness import NPU, ROOT, export_case, hexcast


class EveryOp(nn.Module):
    """Holds the IR's ops and their attributes, whose numbers and order are part of the format."""

    def __init__(self):
        super().__init__()
        self.conv, self.up = nn.Conv2d(4, 6, (3, 2), (2, 1), (1, 0), (1, 2), 2), nn.ConvTranspose2d(4, 2, 3, 2, 1, 1)
        self.linear, self.prelu = nn.Linear(6, 3), nn.PReLU(4)
        self.norms = nn.ModuleList([nn.LayerNorm(6, 0.1), nn.RMSNorm(6, 0.2), nn.GroupNorm(2, 4, 0.3)])

    def forward(self, x, y, index):
        size, row, spread = y.abs() + 0.5, index.flatten()[:2], index.expand(1, 4, 5, 3)
        unary = "abs floor round exp expm1 sin cos atan erf tanh sigmoid".split()  # noqa: SIM905
        pointwise = [
            *(getattr(torch, name)(x) for name in unary),
            *(function(size) for function in (torch.sqrt, torch.rsqrt, torch.log, torch.log1p)),
            *(function(x) for function in (F.gelu, F.silu, F.hardswish, self.prelu)),
            *(function(x, size) for function in (torch.add, torch.sub, torch.mul, torch.div, torch.fmod, torch.atan2)),
            *(function(x, y) for function in (torch.minimum, torch.maximum, torch.lt, torch.le)),
            *(function(index, 3) for function in (torch.bitwise_and, torch.bitwise_or, torch.bitwise_xor, torch.eq)),
            *(F.gelu(x, approximate="tanh"), x.clamp(-0.3, 0.7), size**x, torch.where(x < y, x, size), x.half()),
        ]
        movement = [
            *(x.permute(3, 0, 2, 1).flatten(), x[:, 1:, ::2], x.flip(2), torch.cat([x, y], 2), spread),
            *(F.pad(x, (1, 2, 0, 1), mode) for mode in ("reflect", "replicate")),
            *(F.pad(x, (1, 2), value=0.5), x[:, row - 3], x.index_add(2, row, y[:, :, :2])),
            *(x.gather(3, y.argsort(3)), x.scatter_add(3, spread, y), x.scatter_reduce(3, spread, y, "amax")),
        ]
        reductions = [
            *(x.sum((1, 3)), x.mean(2), x.prod(1), x.amax(3), x.amin(1), x.argmax(2), x.argmin(1), x.cumsum(2)),
            *(*x.topk(2, 2, largest=False), x.softmax(1), x.log_softmax(3), *(norm(x) for norm in self.norms)),
        ]
        layers = [
            *(self.conv(x), self.up(x), self.linear(x), x @ y.mT, *F.max_pool2d(x, 2, (1, 2), 1, return_indices=True)),
            *(F.avg_pool2d(x, 3, 2, 1, count_include_pad=counts) for counts in (False, True)),
            *(F.interpolate(x, (7, 4), mode=mode) for mode in ("nearest", "bilinear", "bicubic")),
            F.grid_sample(x, y[..., :2], padding_mode="border", align_corners=True),
            F.scaled_dot_product_attention(x, y, size, is_causal=True, scale=0.3),
        ]
        return *pointwise, *movement, *reductions, *layers


class Selecting(nn.Module):
    """The ops for signals and for results of bounded length."""

    def forward(self, x, boxes):
        scores = x[0, 0, 0]
        kept = torch.ops.torchvision.nms(boxes, scores, 0.3)
        regions = torch.ops.torchvision.roi_align(x, F.pad(boxes, (1, 0)), 0.5, 2, 3, 0, True)
        spectrum = torch.fft.rfft(x)
        return kept, scores[scores > 0][1], regions, spectrum.abs(), torch.fft.irfft(spectrum * 1j)


class Running(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(4, 4)
        self.register_buffer("total", torch.ones(1, 4))

    def forward(self, x):
        return {"scaled": self.total.add_(self.linear(x)) * 2}


class Custom(nn.Module):
    def forward(self, x):
        example = load_example()
        return example["clip_and_reduce"](example["mul3"](x), *example["CLIP_ARGUMENTS"])


class Narrow(nn.Module):
    """A float16 and a bfloat16 filter that compute in float32, and a layer that is bfloat16 on both sides."""

    def __init__(self):
        super().__init__()
        self.filters = nn.ParameterList(torch.randn(32, 64, 3, 3).to(dtype) for dtype in (torch.half, torch.bfloat16))
        self.conv = nn.Conv2d(64, 32, 3).bfloat16()

    def forward(self, x):
        return *(F.conv2d(x, weight.float()) for weight in self.filters), self.conv(x.bfloat16()).float()


class Ratio(nn.Module):
    """Its guards take NaN and infinity in one input, and keep another away from zero."""

    def __init__(self):
        super().__init__()
        self.stem = nn.Conv2d(1, 2, 4, 2, 1)

    def forward(self, x, divisor, cleaned):
        y = self.stem(x)
        return y / divisor, y + cleaned.nan_to_num(0, 1, -1)


def classifier():
    features = nn.Conv2d(3, 8, 3), nn.ReLU(), nn.AdaptiveAvgPool2d(2), nn.Flatten()
    return nn.Sequential(*features, nn.Linear(32, 32), nn.Tanh(), nn.Linear(32, 4)).eval()


def store(folder, name, module, inputs, *flags, **export_options):
    with tempfile.TemporaryDirectory() as scratch:
        case = export_case(scratch, module, inputs, **export_options)
        case.compile("--no-cache", *(case.inputs if flag == "INPUTS" else flag for flag in flags))
        (folder / name).mkdir(parents=True)
        for file in (case.program, case.inputs, case.folder / "expected.safetensors"):
            shutil.copyfile(file, folder / name / file.name)
    return folder / name


def store_training(folder):
    """A checkpoint after two steps, and the weights that PyTorch has after four."""
    model, x, target = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 2)), torch.randn(4, 4), torch.randn(4, 2)
    stored = store(folder, "trainable", model, (x,), "--train", "*", "--loss", "mse")
    data = stored / "data.safetensors"
    safetensors.torch.save_file({"input": x, "target": target}, data)
    (stored / "config.json").write_text(
        json.dumps({"data": data.name, "output": "weights.safetensors", "lr": 0.05}) + "\n"
    )
    hexcast("train", "program.hxp", "--config", "config.json", "--steps", 2, cwd=stored)
    optimizer = torch.optim.AdamW(model.parameters(), 0.05)
    for _ in range(4):
        optimizer.zero_grad()
        F.mse_loss(model(x), target).backward()
        optimizer.step()
    safetensors.torch.save_file(model.state_dict(), stored / "after_four_steps.safetensors")


def store_state(folder):
    """The state after one call, and PyTorch's result of the second."""
    model, x = Running(), torch.randn(1, 4)
    stored = store(folder, "stateful", model, (x,))
    inputs, state = stored / "inputs.safetensors", stored / "state.safetensors"
    hexcast("run", stored / "program.hxp", "--input", inputs, "--state-out", state)
    safetensors.torch.save_file({"output_0": model(x)["scaled"].detach()}, stored / "second_call.safetensors")


def store_custom_op(folder):
    load_example()
    with tempfile.TemporaryDirectory() as scratch:
        plugin = build_plugin(EXAMPLE / "kernels.c", Path(scratch, "kernels.so"))
        store(folder, "custom_op", Custom(), (torch.randn(1, 2, 3, 4),), "--plugin", plugin)


def store_generators(folder):
    """Attachments, a KV cache, and for the NPU its shorter graphs, with the text that PyTorch writes."""
    model, letters, prompt = generators.Decoder().requires_grad_(False), range(ord("a"), ord("z") + 1), "A lighthouse"
    others = sorted(set(range(generators.VOCABULARY)) - set(letters))
    stored = folder / "generators"
    stored.mkdir()
    with tempfile.TemporaryDirectory() as scratch:
        exported = model.export(Path(scratch))
        for name, flags in {"cpu": (), "npu": (*NPU, "--attention-lengths", 2)}.items():
            program = Path(scratch, f"{name}.hxp")
            generators.compile_generator(exported, program, "--no-cache", *flags, suppress_tokens=others)
            shutil.copyfile(program, stored / program.name)
    text = bytes(model.greedy(prompt.encode(), 24, letters)).decode()
    (stored / "expected.json").write_text(json.dumps({"prompt": prompt, "text": text}) + "\n")


def store_classifier(folder):
    """Image options, class names and the gradients of convolution and pooling, with PyTorch's step on two images."""
    model = nn.Sequential(nn.Conv2d(3, 4, 3), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(36, 2))
    with tempfile.TemporaryDirectory() as scratch:
        photos, images = Path(scratch, "photos"), []
        for name in ("cat", "dog"):
            (photos / name).mkdir(parents=True)
            picture = Image.fromarray(torch.randint(256, (11, 13, 3), dtype=torch.uint8).numpy())
            picture.save(photos / name / "0.png")
            images.append(torch.tensor(np.asarray(picture.resize((8, 8), Image.Resampling.BICUBIC))))
        x = torch.stack(images).permute(0, 3, 1, 2).contiguous() / 255 - 0.5
        flags = ("--fit", "stretch", "--interpolation", "bicubic", "--mean", 0.5, "--classes", photos)
        stored = store(folder, "classifier", model, (x,), "--train", "*", "--loss", "cross-entropy", *flags)
        shutil.copytree(photos, stored / "photos")
    F.cross_entropy(model(x), torch.arange(2)).backward()
    torch.optim.SGD(model.parameters(), 0.1).step()
    safetensors.torch.save_file(model.state_dict(), stored / "after_one_step.safetensors")


def store_random(folder):
    """PyTorch has another generator, so the numbers for a seed are this release's own."""
    stored = store(folder, "random", lambda x: x + torch.rand_like(x), (torch.zeros(16),))
    inputs, expected = stored / "inputs.safetensors", stored / "expected.safetensors"
    hexcast("run", stored / "program.hxp", "--input", inputs, "--seed", 7, "-o", expected)


def store_weight_forms(folder):
    """Each needs a layer that is large enough for it."""
    torch.manual_seed(0)
    store(folder, "narrow_weights", Narrow(), (torch.randn(1, 64, 4, 4),))
    calibrated, x = ("--calib", "INPUTS", "--min-sqnr", 18), (torch.randn(4, 128),)
    store(folder, "block_scales", nn.Linear(128, 96), x, *calibrated, "--precision", "w4a16")
    layers = nn.Sequential(nn.ConvTranspose2d(32, 32, 3), nn.ReLU(), nn.Flatten(), nn.Linear(32 * 16, 1024))
    flags = (*NPU, *calibrated, "--precision", "w8a16", "--pin", "3=w4a16")
    store(folder, "omitted_weights", layers, (torch.randn(4, 32, 2, 2),), *flags)


def store_input_rules(folder):
    """Padding, for inputs that are shorter than the method's, the flags of guards, and a stem that moves blocks."""
    torch.manual_seed(0)
    flags, length = ("--shape", "input=1x8x4", "--pad", "input=0"), {1: torch.export.Dim("length")}
    store(folder, "padded", nn.Linear(4, 3), (torch.randn(1, 5, 4),), *flags, dynamic_shapes=(length,))
    inputs = torch.randn(1, 1, 64, 64), torch.rand(32) + 0.5, torch.randn(32)
    store(
        folder,
        "guarded",
        Ratio(),
        inputs,
        *NPU,
        "--cpu-twin",
        "--lowering",
        "stem=wide-blocks",
        "--skip-op",
        "nan_to_num",
    )


def store_opaque_nodes(folder):
    """Custom ops with their bodies, a context that ExecuTorch made, and one whose methods share their weights."""
    example, x = load_example(), torch.randn(1, 2, 3, 4)
    bodies = {
        "mul3": torch.export.export(example["Mul3Body"](), (x,)),
        "clip_and_reduce": torch.export.export(example["ClipAndReduceBody"](), (x, *example["CLIP_ARGUMENTS"])),
    }
    with tempfile.TemporaryDirectory() as scratch:
        for name, body in bodies.items():
            torch.export.save(body, Path(scratch, f"{name}.pt2"))
        flags = [f"--define-op=my_ops::{name}={scratch}/{name}.pt2" for name in bodies]
        store(folder, "op_bodies", Custom(), (x,), *flags)

    (stored := folder / "foreign").mkdir()
    delegated = ROOT / "tests/cases/pte/read_qnn_split"
    with tempfile.TemporaryDirectory() as scratch:
        shutil.copyfile(delegated / "model.pte", Path(scratch, "model.pte"))
        hexcast("compile", "model.pte", "-o", stored.resolve() / "program.hxp", cwd=scratch)
    for name in ("inputs.safetensors", "expected.safetensors"):
        shutil.copyfile(delegated / f"forward.{name}", stored / name)

    flags = ("--shape", "forward:input=2x64", "--shape", "many:input=8x64", "--weight-sharing", "always", "--cpu-twin")
    rows = {0: torch.export.Dim("rows")}
    store(folder, "shared_weights", nn.Linear(64, 64), (torch.randn(2, 64),), *NPU, *flags, dynamic_shapes=(rows,))


def store_debug_file(folder):
    """With the model, for `compare`. Its weight repeats a few rows, so that its archive compresses well."""
    layer, stored = nn.Linear(512, 1024), folder / "debug_file"
    layer.weight.data = layer.weight.data[:8].repeat(128, 1)
    stored.mkdir()
    with tempfile.TemporaryDirectory() as scratch:
        case = export_case(scratch, layer, (torch.randn(2, 512),))
        with zipfile.ZipFile(case.model) as plain:
            members = {name: plain.read(name) for name in plain.namelist()}
        with zipfile.ZipFile(case.model, "w", zipfile.ZIP_DEFLATED) as compressed:
            for name, contents in members.items():
                compressed.writestr(name, contents)
        case.compile(*NPU, "--no-cache", "--calib", case.inputs, "--precision", "w4a16", "--min-sqnr", 18)
        for name in ("model.pt2", "program.hxp", "program.hxp.debug", "inputs.safetensors", "expected.safetensors"):
            shutil.copyfile(case.folder / name, stored / name)


def store_rounded_inputs(folder):
    """A quantized decoder for the CPU, whose layers round their float inputs."""
    inputs = torch.randint(256, (1, 8)), torch.arange(8), torch.tensor([7])
    store(folder, "rounded_inputs", generators.Decoder(), inputs, "--calib", "INPUTS", "--precision", "w8a16")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    runpy.run_path(ROOT / "examples/detector/torchvision_ops.py")["define"]()
    torch.manual_seed(0)
    index = torch.tensor([2, 0, 1]).view(1, 1, 1, 3)
    store(folder, "cpu", EveryOp(), (torch.randn(1, 4, 5, 6), torch.randn(1, 4, 5, 6), index))
    corners = torch.rand(6, 2) * 4
    store(folder, "selecting", Selecting(), (torch.rand(1, 2, 5, 6) - 0.3, torch.cat([corners, corners + 4], 1)))
    store_custom_op(folder)
    image, calibrated = (torch.randn(1, 3, 8, 8),), ("--calib", "INPUTS")
    store(folder, "quantized", classifier(), image, *calibrated, "--precision", "w8a8", "--pin", "4=w4a16")
    store(folder, "npu", classifier(), image, *NPU, "--cpu-twin", "--lowering", "fuse-activations=off")
    store(folder, "npu_quantized", classifier(), image, *NPU, *calibrated, "--precision", "w8a8")
    store_state(folder)
    store_training(folder)
    store_generators(folder)
    store_classifier(folder)
    store_random(folder)
    store(folder, "several_chips", classifier(), image, *NPU, "--soc", "QCS6490", *calibrated, "--precision", "w8a16")
    store_weight_forms(folder)
    store_input_rules(folder)
    store_opaque_nodes(folder)
    store_debug_file(folder)
    store_rounded_inputs(folder)

    graphs = "".join(hexcast("inspect", program, "--graph").stdout for program in folder.glob("*/program.hxp"))
    ops = re.findall(r'X\(\w+, +\d+, "(\w+)"', (ROOT / "src/ir/op.h").read_text())
    print("Ops that no stored program holds:", [op for op in ops if not re.search(rf"= {op}\b", graphs)])


if __name__ == "__main__":
    main()
