"""Measures what training through the quantizer gains, and prints the tables of docs/qat.md."""

import argparse
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file
from torch import nn

import corpora
import fashion
import peers
from run import Bench, print_table, sqnr_db

# Each model's precision, and its steps.
PRETRAINED = {
    "minilm": ("w8a8", 1000),
    "distilbert": ("w8a8", 500),
    "vit-base": ("w8a8", 160),
    "dinov2": ("w8a8", 300),
    "detr": ("w8a16", 240),
}
HELD_OUT = {"minilm": 64, "distilbert": 96, "vit-base": 16, "dinov2": 16, "detr": 16}
CALL_ROWS, STEP_ROWS, STEPS = 10, 40, 500  # hexcast takes four calls for each step on labels
DEFAULT_STEPS = 2000
PEER_RATES = (1e-4, 1e-3)


def pretrained_table(bench: Bench) -> None:
    def row(name: str) -> list[str]:
        folder, (precision, steps) = bench.folder(name), PRETRAINED[name]
        flags = (name, folder / "calibration.safetensors", "--precision", precision, "--no-verify")
        bench.compile(*flags)
        before = bench.scores(name)
        training = ("--qat-data", str(folder / "pool.safetensors"), "--qat-steps", str(steps))
        report, usage = bench.compile(*flags, *training, "--holdout", str(HELD_OUT[name]))
        held_out = " to ".join(f"{report['qat'][0][when]['sqnr_db']:.1f}" for when in ("before", "after"))
        tests = (", ".join(f"{db:.1f}" for db in scores.values()) + " dB" for scores in (before, bench.scores(name)))
        costs = f"{usage.cpu_seconds:.0f} s", f"{usage.peak_mb:.0f} MB"
        return [name, precision, str(steps), f"{held_out} dB", *tests, *costs]

    header = ["Model", "Precision", "Steps", "Held-out calls", "Test, untrained", "Test, trained", "Time", "Memory"]
    print_table(header, map(row, bench.models))


def prepare_fashion(folder: Path) -> None:
    torch.manual_seed(0)
    images, labels = corpora.fashion_mnist("train")
    folder.mkdir(parents=True, exist_ok=True)
    if not (folder / "model.pt2").exists():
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
    torch.manual_seed(0)
    images, labels = corpora.fashion_mnist("train")
    module = torch.export.export(float_model(folder), (images[:STEP_ROWS].clone(),)).module()
    with peers.qnn_sdk_root():
        from executorch.backends.qualcomm.quantizer.quantizer import QnnQuantizer, QuantDtype
        from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_qat_pt2e

        quantizer = QnnQuantizer()
        quantizer.set_default_quant_config(
            QuantDtype.use_16a4w, is_qat=True, is_conv_per_channel=True, is_linear_per_channel=True
        )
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


def fashion_table(bench: Bench) -> None:
    folder, labels = bench.data / "fashion-qat", corpora.fashion_mnist("t10k")[1]
    prepare_fashion(folder)
    expected = on_test_images(float_model(folder))

    def row(title: str, steps: int, outputs: torch.Tensor, seconds: float) -> list[str]:
        accuracy = (outputs.argmax(1) == labels).double().mean()
        loss = nn.functional.cross_entropy(outputs, labels)
        db = "" if outputs is expected else f"{sqnr_db(expected, outputs):.1f} dB"
        return [title, str(steps or ""), f"{accuracy:.2%}", f"{loss:.3f}", db, f"{seconds:.1f} s" if seconds else ""]

    def ours(*flags: str | Path) -> tuple[torch.Tensor, float]:
        program, outputs = folder / "program.hxp", folder / "outputs.safetensors"
        coarse = ("--precision", "w4a16", "--weight-block", "channel", "--calib", folder / "calibration.safetensors")
        usage = bench.command("compile", folder / "model.pt2", "-o", program, *coarse, *flags)[1]
        bench.command("run", program, "--input", folder / "test.safetensors", "-o", outputs)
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

    print_table(["Program", "Steps", "Accuracy", "Loss", "SQNR against float", "Time"], rows())


TABLES = {"fashion": fashion_table, "pretrained": pretrained_table}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--hexcast", type=Path, default=Path("build/hexcast"))
    parser.add_argument("--data", type=Path, default=Path("build/quantization"), help="needs about 3 GB")
    parser.add_argument("--table", action="append", choices=TABLES, help="may be repeated; the default is all")
    parser.add_argument("--model", action="append", choices=PRETRAINED, help="may be repeated; the default is all")
    arguments = parser.parse_args()
    for name in arguments.table or TABLES:
        TABLES[name](Bench(arguments.hexcast, arguments.data, arguments.model or list(PRETRAINED), draws=0))


if __name__ == "__main__":
    main()
