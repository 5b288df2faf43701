"""Simulates the cycles of SmolLM2-135M's prefill and decode step, beside those of ExecuTorch's static Llama."""

import argparse
import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from bench import ROOT, cache, pages
from bench.command import hexcast
from bench.npu import sdk

MODEL, LAYERS, CONTEXT = "HuggingFaceTB/SmolLM2-135M-Instruct", 30, 1024
# Cycles hardly depend on calibration, so one short text is enough.
TEXT = (
    "A lighthouse is a tower with a bright lamp at the top. It stands on a rocky coast or at the mouth of a harbour, "
    "and its purpose is to warn ships of danger and to guide them home. The oldest ones burned wood or oil, and a "
    "keeper had to climb the stairs every few hours to feed the flame. In 1822, Augustin Fresnel designed a lens of "
    "glass rings, which threw the light more than 30 kilometres out to sea. Today nearly all of them are automatic: "
    "solar panels charge their batteries, and a technician visits once or twice a year. Why do sailors still need "
    "them? Satellites can fail, and a light that flashes in a known pattern tells a crew exactly where the rocks are."
)


def save_first_layers(count: int, folder: Path) -> None:
    """Saves the model with only its first layers, and its whole head."""
    from transformers import AutoModelForCausalLM, AutoTokenizer

    AutoModelForCausalLM.from_pretrained(MODEL, num_hidden_layers=count).save_pretrained(folder)
    AutoTokenizer.from_pretrained(MODEL).save_pretrained(folder)


def measure_hexcast(precision: str, layers: int) -> list[list[object]]:
    """Each method's name, its cycles, and the MB that it reads."""
    scratch, model = cache.scratch("npu-decoder"), MODEL
    (scratch / "calibration.txt").write_text(TEXT)
    if layers != LAYERS:
        model = str(cache.folder("npu-decoder/model", cache.key_of(MODEL, layers), partial(save_first_layers, layers)))
    flags = [*sdk.TARGET, "--precision", precision, "--context", CONTEXT, "--calib", scratch / "calibration.txt"]
    flags += ["--weight-sharing", "never", "--attention-lengths", 1, "--threads", 1, "--no-verify"]
    parts = hexcast("from-pretrained", model, "-o", scratch / "model.hxp", *flags)["partitions"]
    return [[part["method"], part["estimated_cycles"], round(part["ddr"]["read_bytes"] / 1e6)] for part in parts]


def measure_executorch(precision: str, layers: int) -> int:
    record = cache.scratch("npu-decoder") / "executorch.graphs"
    command = [sys.executable, "-m", "bench.npu.static_llama", precision, str(layers), str(CONTEXT)]
    subprocess.run(command, cwd=ROOT, env=sdk.environment() | sdk.recording_to(record), stdout=sys.stderr, check=True)
    return sdk.recorded_cycles(record)


def rows(precision: str, compared_layers: int) -> Iterator[list[object]]:
    for layers in dict.fromkeys((LAYERS, compared_layers)):
        key = cache.key_of(cache.build_key(), sdk.version(), Path(__file__))
        parts = cache.result(f"npu-decoder/{precision}.{layers}", key, partial(measure_hexcast, precision, layers))
        for method, cycles, megabytes in parts:
            if layers == LAYERS or method == "decode":
                yield ["hexcast", layers, f"`{method}`", f"{cycles / 1e6:.2f}", megabytes]
    key = cache.key_of(
        cache.versions("executorch"), sdk.version(), CONTEXT, Path(__file__).with_name("static_llama.py")
    )
    name = f"npu-decoder/{precision}.{compared_layers}.executorch"
    cycles = cache.result(name, key, partial(measure_executorch, precision, compared_layers))
    yield ["ExecuTorch", compared_layers, "`decode`", f"{cycles / 1e6:.2f}", ""]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--precision", choices=["w4a16", "w8a16"], default="w4a16")
    parser.add_argument("--layers", type=int, default=2, help="how many the comparison with ExecuTorch has")
    args = parser.parse_args()
    table = pages.table(
        ["Compiler", "Layers", "Method", "Million cycles", "MB read"], rows(args.precision, args.layers)
    )
    pages.publish("npu-decoder", table, names_processor=False)


if __name__ == "__main__":
    main()
