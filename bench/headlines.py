"""Writes the README's table of figures, from the pages that the benchmarks and the conformance runs have written."""

import re

from bench import ROOT, pages

SIMULATOR = "Qualcomm's cycle simulator"
# The subject, a region, which of its summaries, and what it was measured on if not the region's processor.
ROWS = [
    ("Speed on the NPU, over the better of ExecuTorch and ONNX Runtime", "npu-zoo", 0, SIMULATOR),
    ("The same, on models that no rule was tuned on", "npu-held-out", 0, SIMULATOR),
    ("Speed of compiling for the NPU, over ExecuTorch", "npu-zoo", 1, ""),
    ("Speed on the CPU in fp32, over the faster of ONNX Runtime and PyTorch", "models", 0, ""),
    ("Speed on the CPU with 8 bits, over the faster of ONNX Runtime and XNNPACK", "cpu-w8a8", 0, ""),
    ("Speed of a language model's decoding, over llama.cpp", "decode", 0, ""),
    ("Speed of training, over PyTorch", "training", 0, ""),
    ("Gain in signal-to-noise ratio with 8 bits, over the better peer's quantizer", "quantization", 0, "The CPU"),
]


def benchmark_row(subject: str, name: str, index: int, machine: str) -> list[str]:
    page, region = pages.find(name)
    figures = re.findall(r"^- .*\*\*(.*)\*\*", region[1], re.M)[index]
    heading = re.findall(r"^## (.*)", region.string[: region.start()], re.M)[-1]
    link = f"{page.relative_to(ROOT)}#{heading.lower().replace(' ', '-')}"
    return [subject, f"[{figures}]({link})", machine or re.findall(r"^Processor: (.*)\.", region[1], re.M)[0]]


def conformance_row() -> list[str]:
    [entries] = re.findall(r"\| Every sample passes \| (\d+)", (ROOT / "docs/ops.md").read_text())
    [share] = re.findall(r"([\d.]+%) of the tests on hexcast's dtypes", (ROOT / "docs/onnx-ops.md").read_text())
    figures = f"[{entries} entries of PyTorch's OpInfo](docs/ops.md), and [{share} of ONNX's node tests"
    return ["Op tests that pass", f"{figures} on hexcast's dtypes](docs/onnx-ops.md)", "The CPU"]


def table() -> str:
    return pages.table(
        ["Measure", "Result", "Measured on"], [*(benchmark_row(*row) for row in ROWS), conformance_row()]
    )


if __name__ == "__main__":
    pages.write("headlines", table())
