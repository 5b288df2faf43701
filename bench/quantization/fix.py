"""Measures how much of the gain that `compare` states for its fix holds on other data.

`compare` sees the first test samples, and no calibration data. Its fix is then measured on the other samples.
"""

import argparse
from functools import partial

from bench import pages
from bench.command import measured
from bench.quantization.programs import Program, data, kept

COMPARED, OTHERS = slice(8), slice(8, None)
CASES = [("dinov2", "w8a8", 20), ("detr", "w8a16", 30), ("detr", "w8a16", 40)]  # each with its floor in dB


def row(name: str, precision: str, floor: int) -> list[str]:
    flags = ("--precision", precision, "--no-verify")
    program = Program(name, *flags)
    fix, inputs = program.path.with_name("fix.json"), program.save("compared", data(name, "test", COMPARED))
    options = ("--input", inputs, "--min-sqnr", floor, "--save-fix", fix, "--threads", 1)
    report, usage = measured("compare", program.model, program.path, *options, may_miss_floor=True)
    if not (trial := report["fix_trial"]):
        return [name, precision, f"{floor} dB", " ".join(report["findings"]), "", "", "", ""]
    before, after = (each.scores(OTHERS)[trial["output"]] for each in (program, Program(name, *flags, "--config", fix)))
    dbs = (f"{db:.1f} dB" for db in (before, trial["gain_db"], after - before))
    costs = f"{trial['relative_cost']:.2f} to {trial['fixed_relative_cost']:.2f}"
    return [name, precision, f"{floor} dB", *dbs, costs, f"{usage.cpu_seconds:.0f} s"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=["dinov2", "detr"])
    models = parser.parse_args().models
    header = ["Model", "Precision", "Floor", "Before", "Stated gain", "Real gain", "Relative cost", "Time to compare"]
    rows = (kept(__file__, ".".join(map(str, case)), partial(row, *case)) for case in CASES if case[0] in models)
    pages.publish("fix", pages.table(header, rows))


if __name__ == "__main__":
    main()
