"""Scores how transformers at w8a16 fare on QCS6490 (HTP V68, no fp16), beside SM8650. It runs the emulator."""

import argparse

from bench import pages
from bench.quantization.programs import Program

# How many test samples the emulator runs. DistilBERT gives only two numbers for each.
SAMPLES = {"dinov2": 2, "text_recognizer": 2, "distilbert": 8}
SOCS = ["SM8650", "QCS6490"]


def row(name: str, soc: str, lowering: list[str]) -> list[object]:
    program = Program(name, "--soc", soc, "--precision=w8a16", *(f"--lowering={choice}" for choice in lowering))
    report, db = program.report, program.scores(slice(SAMPLES[name]), emulates=True)["output_0"]
    placement = report["npu_partitions"], len(report["cpu_nodes"])
    return [name, soc, *placement, SAMPLES[name], f"{db:.1f} dB", f"{report['estimated_cycles'] / 1e6:.2f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=list(SAMPLES), help=f"default: all of {', '.join(SAMPLES)}")
    parser.add_argument("--soc", action="append", help=f"may be repeated; default: {' and '.join(SOCS)}")
    parser.add_argument("--lowering", action="append", default=[], help="NAME=VALUE, as for hexcast compile")
    args = parser.parse_args()
    rows = (row(name, soc, args.lowering) for name in args.models for soc in args.soc or SOCS)
    table = pages.table(["Model", "SoC", "NPU graphs", "CPU nodes", "Samples", "SQNR", "Million cycles"], rows)
    pages.publish("older-chips", table, names_processor=False)


if __name__ == "__main__":
    main()
