"""Measures what training through the quantizer gains."""

import argparse
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file
from torch import nn

from bench import cache, pages
from bench.command import hexcast, measured
from bench.measures import sqnr_db
from bench.quantization import cases, corpora, fashion, peers
from bench.quantization.programs import Program, kept

# Each model's precision, its steps, and its held-out calls.
PRETRAINED = {
    "minilm": ("w8a8", 1000, 64),
    "distilbert": ("w8a8", 500, 96),
    "vit-base": ("w8a8", 160, 16),
    "dinov2": ("w8a8", 300, 16),
    "detr": ("w8a16", 240, 16),
}
CALL_ROWS, STEP_ROWS, STEPS = 10, 40, 500  # hexcast takes four calls for each step on labels
DEFAULT_STEPS = 2000
PEER_RATES = (1e-4, 1e-3)


def pretrained_row(name: str) -> list[str]:
    """The scores are those of the worst output."""
    precision, steps, held_out_calls = PRETRAINED[name]
    flags = ("--precision", precision, "--no-verify")
    training = (
        "--qat-data",
        cases.folder(name) / "pool.safetensors",
        "--qat-steps",
        steps,
        "--holdout",
        held_out_calls,
    )
    untrained, trained = Program(name, *flags), Program(name, *flags, *training)
    held_out = " to ".join(f"{trained.report['qat'][0][when]['sqnr_db']:.1f}" for when in ("before", "after"))
    tests = (f"{min(program.scores().values()):.1f} dB" for program in (untrained, trained))
    costs = f"{trained.usage.cpu_seconds:.0f} s", f"{trained.usage.peak_mb:,.0f} MB"
    return [name, precision, f"{steps:,}", f"{held_out} dB", *tests, *costs]


def pretrained_table(models: list[str]) -> str:
    header = ["Model", "Precision", "Steps", "Held-out calls", "Test, untrained", "Test, trained", "Time", "Memory"]
    return pages.table(header, (kept(__file__, name, partial(pretrained_row, name)) for name in models))


def write_fashion(folder: Path) -> None:
    torch.manual_seed(0)
    images, labels = corpora.fashion_mnist("train")
    exported = torch.export.export(fashion.train(fashion.mobile_net(), 1), (images[:CALL_ROWS].clone(),))
    torch.export.save(exported, folder / "model.pt2")
    save_file({"input": images[:500]}, folder / "calibration.safetensors")
    save_file({"input": images, "target": labels}, folder / "pool.safetensors")
    save_file({"input": corpora.fashion_mnist("t10k")[0]}, folder / "test.safetensors")


def float_model(folder: Path) -> nn.Module:
    """Has its batch norms folded, as hexcast has before it trains."""
    model = fashion.mobile_net().eval()
    model.load_state_dict(torch.export.load(folder / "model.pt2").state_dict)
    for block in list(model.modules()):
        if isinstance(block, nn.Sequential) and isinstance(block[-1], nn.BatchNorm2d):
            block[0], block[1] = nn.utils.fuse_conv_bn_eval(block[0], block[1]), nn.Identity()
    return model


def on_test_images(model: Any) -> torch.Tensor:
    with torch.no_grad():
        return torch.cat([model(batch) for batch in corpora.fashion_mnist("t10k")[0].split(STEP_ROWS)])


def pytorch_qat(folder: Path, rate: float) -> tuple[torch.Tensor, float]:
    """PT2E's training with ExecuTorch's QnnQuantizer. Gives the test outputs, and the CPU seconds that it took."""
    from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_qat_pt2e

    torch.manual_seed(0)
    torch.set_num_threads(1)
    images, labels = corpora.fashion_mnist("train")
    module = torch.export.export(float_model(folder), (images[:STEP_ROWS].clone(),)).module()
    quantizer = peers.qnn_quantizer("w4a16", is_qat=True)
    torch.backends.mkldnn.enabled = True  # ExecuTorch turns it off on AMD processors
    start = time.process_time()
    prepared = prepare_qat_pt2e(module, quantizer)
    optimizer = torch.optim.Adam(prepared.parameters(), rate, fused=True)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, STEPS)
    for batch in torch.randperm(len(images)).split(STEP_ROWS)[:STEPS]:
        optimizer.zero_grad()
        torch.autograd.backward(nn.functional.cross_entropy(prepared(images[batch]), labels[batch]))
        optimizer.step()
        schedule.step()
    converted = convert_pt2e(prepared)
    seconds = time.process_time() - start
    return on_test_images(converted), seconds


def fashion_table() -> str:
    folder = cache.folder("quantization/fashion-qat", cache.key_of(cases.key(), CALL_ROWS), write_fashion)
    labels = corpora.fashion_mnist("t10k")[1]
    expected = on_test_images(float_model(folder))

    def row(title: str, steps: int, outputs: torch.Tensor, seconds: float) -> list[str]:
        accuracy = (outputs.argmax(1) == labels).double().mean()
        loss = nn.functional.cross_entropy(outputs, labels)
        db = "" if outputs is expected else f"{sqnr_db(expected, outputs):.1f} dB"
        return [title, str(steps or ""), f"{accuracy:.2%}", f"{loss:.3f}", db, f"{seconds:.1f} s" if seconds else ""]

    def ours(*flags: str | Path) -> tuple[torch.Tensor, float]:
        program, outputs = folder / "program.hxp", folder / "outputs.safetensors"
        coarse = ("--precision", "w4a16", "--weight-block", "channel", "--calib", folder / "calibration.safetensors")
        usage = measured(
            "compile", folder / "model.pt2", "-o", program, "--threads", 1, *coarse, *flags, may_miss_floor=True
        )[1]
        hexcast("run", program, "--input", folder / "test.safetensors", "-o", outputs)
        return load_file(outputs)["output_0"], usage.cpu_seconds

    def rows() -> Iterator[list[str]]:
        training, labelled = ("--qat-data", folder / "pool.safetensors", "--qat-steps"), ("--loss", "cross-entropy")
        yield row("Float", 0, expected, 0)
        yield row("hexcast, untrained", 0, *ours())
        yield row("hexcast, without labels", STEPS, *ours(*training, str(STEPS)))
        for steps in (STEPS, DEFAULT_STEPS):
            yield row("hexcast, on labels", steps, *ours(*training, str(steps), *labelled))
        for rate in PEER_RATES:
            yield row(f"PyTorch, on labels, at a rate of {rate:g}", STEPS, *pytorch_qat(folder, rate))

    return pages.table(["Program", "Steps", "Accuracy", "Loss", "SQNR against float", "Time"], rows())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", help=f"of {', '.join(PRETRAINED)} and fashion (default: all)")
    models = parser.parse_args().models or [*PRETRAINED, "fashion"]
    if pretrained := [name for name in models if name != "fashion"]:
        pages.publish("qat-pretrained", pretrained_table(pretrained))
    if "fashion" in models:
        pages.publish("qat-fashion", fashion_table())


if __name__ == "__main__":
    main()
