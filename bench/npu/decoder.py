"""Simulates the cycles of SmolLM2-135M's prefill and decode step, beside those of ExecuTorch's static Llama."""

import argparse
import os
import sys
from collections.abc import Iterator
from pathlib import Path

from measure import ROOT, TARGET, Bench, report_in, sum_recorded, supervise

MODEL, LAYERS = "HuggingFaceTB/SmolLM2-135M-Instruct", 30
# Cycles hardly depend on calibration, so one short text is enough.
TEXT = (
    "A lighthouse is a tower with a bright lamp at the top. It stands on a rocky coast or at the mouth of a harbour, "
    "and its purpose is to warn ships of danger and to guide them home. The oldest ones burned wood or oil, and a "
    "keeper had to climb the stairs every few hours to feed the flame. In 1822, Augustin Fresnel designed a lens of "
    "glass rings, which threw the light more than 30 kilometres out to sea. Today nearly all of them are automatic: "
    "solar panels charge their batteries, and a technician visits once or twice a year. Why do sailors still need "
    "them? Satellites can fail, and a light that flashes in a known pattern tells a crew exactly where the rocks are."
)


def run(bench: Bench, name: str, command: list[str | Path]) -> tuple[str, str]:
    """Returns what the command printed, and what the recorder did."""
    record, log = bench.cache / f"decoder.{name}.graphs", bench.cache / f"decoder.{name}.log"
    record.write_text("")
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = bench.environment(record) | {"PATH": path, "PYTHONPATH": str(ROOT / "python")}
    outcome = supervise(command, environment, log, bench.limit_s)
    if outcome.failure:
        sys.exit(f"{name} failed: {outcome.failure}. See {log}")
    return log.read_text(errors="replace"), record.read_text()


def first_layers(count: int, folder: Path) -> Path:
    """Saves the model with only its first layers, and its whole head."""
    from transformers import AutoModelForCausalLM, AutoTokenizer

    AutoModelForCausalLM.from_pretrained(MODEL, num_hidden_layers=count).save_pretrained(folder)
    AutoTokenizer.from_pretrained(MODEL).save_pretrained(folder)
    return folder


def measure_hexcast(bench: Bench, precision: str, options: argparse.Namespace) -> Iterator[tuple[str, int, float, str]]:
    """Yields each graph's method, attention length, cycles, and the MB that it reads."""
    text, program = bench.cache / "decoder.txt", bench.cache / "decoder.hxp"
    text.write_text(TEXT)
    flags = [*TARGET, "--precision", precision, "--context", str(options.context), "--qnn", str(bench.wheel)]
    flags += ["--weight-sharing", "never", "--attention-lengths", str(options.lengths), "--json", "--threads", "1"]
    flags += ["--calib", str(text)]
    flags += [] if options.verify else ["--no-verify"]
    model = MODEL if options.layers == LAYERS else first_layers(options.layers, bench.cache / "model")
    log, _ = run(bench, "hexcast", [bench.build / "hexcast", "from-pretrained", model, "-o", program, *flags])
    for part in report_in(log)["partitions"]:
        yield part["method"], options.context, part["estimated_cycles"], f"{part['ddr']['read_bytes'] / 1e6:.0f}"
        for graph in part.get("shorter_lengths", []):
            yield part["method"], graph["length"], graph["estimated_cycles"], ""


def measure_executorch(
    bench: Bench, precision: str, options: argparse.Namespace
) -> Iterator[tuple[str, int, float, str]]:
    script = Path(__file__).with_name("static_llama.py")
    _, calls = run(
        bench,
        "executorch",
        [sys.executable, script, precision, str(options.layers), str(options.context), "--qnn", bench.libraries],
    )
    yield "decode", options.context, sum_recorded("cycles", calls), ""


def main() -> None:
    contenders = {"hexcast": measure_hexcast, "executorch": measure_executorch}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--measure", nargs="+", choices=contenders, default=list(contenders))
    parser.add_argument("--precision", choices=["w4a16", "w8a16"], default="w4a16")
    parser.add_argument("--layers", type=int, default=LAYERS, help="fewer are quicker to compile")
    parser.add_argument("--context", type=int, default=1024)
    parser.add_argument("--lengths", type=int, default=2, help="how many attention lengths hexcast compiles")
    parser.add_argument("--verify", action="store_true", help="also check hexcast's program on the emulator")
    parser.add_argument("--cache", type=Path, default=ROOT / "build/npu-decoder")
    options = parser.parse_args()
    wheel = next(ROOT.glob(".venv/lib/*/site-packages/onnxruntime_qnn"), None)
    if not wheel:
        sys.exit("Qualcomm's libraries are missing: run `make setup`")
    bench = Bench(ROOT / "build", options.cache, options.cache.resolve(), wheel.resolve(), limit_s=3600)
    bench.lay_out_sdk()
    print(f"| Compiler | Method | Positions | Million cycles | MB read |\n{'|---' * 5}|")
    for name in options.measure:
        for method, length, cycles, megabytes in contenders[name](bench, options.precision, options):
            print(f"| {name} | {method} | {length:,} | {cycles / 1e6:.2f} | {megabytes} |", flush=True)


if __name__ == "__main__":
    main()
