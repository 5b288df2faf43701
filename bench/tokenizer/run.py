"""The tokenizer's speed against the `tokenizers` library, on one thread, in processor time. The text is the docs."""

import argparse
import os
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
sys.path.insert(0, str(ROOT / "tests/python"))
os.environ["TOKENIZERS_PARALLELISM"] = "false"

import tokenizers  # noqa: E402
from huggingface_hub import hf_hub_download  # noqa: E402

from text_library import REAL_MODELS, Tokenizer  # noqa: E402


def least_seconds(work: Callable[[], object], runs: int) -> float:
    seconds = []
    for _ in range(runs):
        start = time.process_time()
        result = work()
        seconds.append(time.process_time() - start)
        del result
    return min(seconds)


def measure(model: str, pages: list[str], runs: int) -> str:
    spec = Path(hf_hub_download(model, "tokenizer.json")).read_text(encoding="utf-8")
    loads = [least_seconds(partial(load, spec), runs) for load in (Tokenizer, tokenizers.Tokenizer.from_str)]
    ours, theirs = Tokenizer(spec), tokenizers.Tokenizer.from_str(spec)

    def encode_ours() -> list[list[int]]:
        return [ours.encode(page, add_special_tokens=True) for page in pages]

    def encode_theirs() -> list[list[int]]:
        return [encoding.ids for encoding in theirs.encode_batch_fast(pages)]  # its quickest way: no offsets

    if encode_ours() != encode_theirs():
        sys.exit(f"the tokens of {model} differ")
    megabytes = sum(len(page.encode()) for page in pages) / 1e6
    rates = [megabytes / least_seconds(encode, runs) for encode in (encode_ours, encode_theirs)]
    return f"| {model} | {rates[0]:.1f} | {rates[1]:.1f} | {1000 * loads[0]:.0f} | {1000 * loads[1]:.0f} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=REAL_MODELS)
    parser.add_argument("--runs", type=int, default=5)
    arguments = parser.parse_args()
    pages = [path.read_text(encoding="utf-8") for path in sorted((ROOT / "docs").glob("*.md"))]
    print("| Tokenizer | hexcast, MB/s | `tokenizers`, MB/s | hexcast loads in, ms | `tokenizers` loads in, ms |")
    print("|---|---|---|---|---|")
    for model in arguments.models:
        print(measure(model, pages, arguments.runs), flush=True)


if __name__ == "__main__":
    main()
