"""`make example NAME=decoder`: a language model with a KV cache, on the CPU and on Qualcomm's emulator.

Takes the folder that export.py wrote. Fails unless fp32 on the CPU generates PyTorch's tokens, and unless in fp16 and
w4a16 each method is one NPU graph, on which a prefill and four decode steps agree with the CPU's.
"""

import argparse
import json
import shlex
import subprocess
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load_file, save_file
from tokenizers import Tokenizer

ROOT = Path(__file__).resolve().parents[2]
EMULATED_STEPS = 4
# For each precision on the NPU, the CPU program that predicts it and the least SQNR between the two.
PREDICTED_BY = {"fp16": ("fp32", 30), "w4a16": ("w4a16", 20)}

Logits = NDArray[np.float32]


def run(*words: object) -> str:
    command = [str(word) for word in words]
    print(f"$ {shlex.join(command)}", flush=True)
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def sqnr_db(expected: Logits, actual: Logits) -> float:
    signal = expected.astype(np.float64)
    return float(10 * np.log10(np.square(signal).sum() / np.square(signal - actual).sum()))


@dataclass
class Decoder:
    build: Path
    folder: Path

    def __post_init__(self) -> None:
        pytorch = load_file(self.folder / "pytorch.safetensors")
        self.tokens, self.chunk, self.pytorch_logits = pytorch["tokens"], len(pytorch["prompt"]), pytorch["logits"]
        self.tokenizer = Tokenizer.from_file(str(self.folder / "tokenizer" / "tokenizer.json"))

    def compile(self, precision: str, soc: str | None = None) -> Path:
        program = self.folder / f"{soc or 'cpu'}-{precision}.hxp"
        flags = ["--shape", f"prefill:input_ids=1x{self.chunk}", "--shape", "decode:input_ids=1x1"]
        for method in ("prefill", "decode") if precision != "fp32" else ():
            flags += ["--calib", f"{method}={self.folder / 'calibration' / method}"]
        # The emulator cannot run methods that share their weights. For a device, leave that flag out.
        flags += ["--soc", soc, "--require-npu", "--weight-sharing", "never"] if soc else []
        model = self.folder / "decoder.pt2"
        command = [self.build / "hexcast", "compile", model, "-o", program, "--precision", precision, *flags]
        report = json.loads(run(*command, "--no-verify", "--json"))
        if soc and [partition["method"] for partition in report["partitions"]] != ["prefill", "decode"]:
            raise SystemExit(f"In {precision}, a method is not one NPU graph.")
        return program

    def generate(self, program: Path) -> list[int]:
        count, prompt = len(self.tokens) - self.chunk, self.tokens[: self.chunk]
        tokens = [int(token) for token in run(self.build / "generate", program, count, *prompt).split()]
        print(f"{self.tokenizer.decode(prompt.tolist())} [{self.tokenizer.decode(tokens)}]\n")
        return tokens

    def predict(self, program: Path, steps: int) -> Logits:
        """The logits after each of PyTorch's tokens, from a prefill and then `steps` decode steps."""
        inputs, outputs, cache = (program.with_suffix(f".{name}.safetensors") for name in ("in", "out", "cache"))
        calls = {"prefill": np.arange(self.chunk)[None], "decode": self.chunk + np.arange(steps)[:, None]}
        logits = []
        for (method, positions), state in zip(calls.items(), ("--state-out", "--state-in"), strict=True):
            save_file({"input_ids": self.tokens[positions][:, None], "cache_position": positions}, inputs)
            run(
                self.build / "hexcast",
                "run",
                program,
                "--method",
                method,
                "--input",
                inputs,
                "-o",
                outputs,
                state,
                cache,
            )
            logits.append(load_file(outputs)["output_0"].reshape(positions.size, -1))
        return np.concatenate(logits)


def agrees(name: str, expected: Logits, actual: Logits, least_db: float) -> bool:
    """Compares the prefill's last row, and each decode step."""
    rows = slice(-EMULATED_STEPS - 1, None)
    decibels = [sqnr_db(*pair) for pair in zip(expected[rows], actual[rows], strict=True)]
    same = expected.argmax(1) == actual.argmax(1)
    print(f"{name}: {', '.join(f'{db:.1f}' for db in decibels)} dB; the same token in {same[rows].sum()} of these,")
    print(f"and at {same.sum()} of all {len(same)} positions\n")
    return min(decibels) >= least_db and bool(same[rows].all())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--build", type=Path, default=ROOT / "build", help="the folder of hexcast and generate")
    parser.add_argument("--soc", default="SM8650")
    parser.add_argument(
        "--npu", nargs="*", choices=PREDICTED_BY, default=PREDICTED_BY, help="the precisions to emulate"
    )
    options = parser.parse_args()
    decoder = Decoder(options.build.resolve(), options.folder)

    on_cpu = {precision: decoder.compile(precision) for precision in ("fp32", "w4a16")}
    if decoder.generate(on_cpu["fp32"]) != decoder.tokens[decoder.chunk :].tolist():
        raise SystemExit("These are not PyTorch's tokens.")
    decoder.generate(on_cpu["w4a16"])
    exact, rounded = decoder.pytorch_logits, decoder.predict(on_cpu["w4a16"], len(decoder.tokens) - decoder.chunk)
    same = (exact.argmax(1) == rounded.argmax(1)).sum()
    print(f"fp32 generates PyTorch's tokens. w4a16 predicts PyTorch's at {same} of {len(exact)} positions,")
    print(f"and its logits have an SQNR of {sqnr_db(exact, rounded):.1f} dB.\n")

    for precision in options.npu:
        predictor, least_db = PREDICTED_BY[precision]
        expected = decoder.predict(on_cpu[predictor], EMULATED_STEPS)
        actual = decoder.predict(decoder.compile(precision, options.soc), EMULATED_STEPS)
        if not agrees(f"{precision} on the emulator against {predictor} on the CPU", expected, actual, least_db):
            raise SystemExit(f"In {precision}, the emulator does not agree with the CPU.")


if __name__ == "__main__":
    main()
