"""The tokenizer's speed against the `tokenizers` library, on one thread, in processor time. The text is the docs."""

import argparse
import os
import sys
from functools import partial
from pathlib import Path

import tokenizers
from huggingface_hub import hf_hub_download

from bench import ROOT, pages
from bench.measures import least_ms


def measure(model: str, texts: list[str]) -> list[str]:
    from text_library import Tokenizer

    spec = Path(hf_hub_download(model, "tokenizer.json")).read_text(encoding="utf-8")
    loads = least_ms(partial(Tokenizer, spec), partial(tokenizers.Tokenizer.from_str, spec))
    ours, theirs = Tokenizer(spec), tokenizers.Tokenizer.from_str(spec)

    def encode_ours() -> list[list[int]]:
        return [ours.encode(text, add_special_tokens=True) for text in texts]

    def encode_theirs() -> list[list[int]]:
        return [encoding.ids for encoding in theirs.encode_batch_fast(texts)]  # its quickest way: no offsets

    if encode_ours() != encode_theirs():
        sys.exit(f"the tokens of {model} differ")
    kilobytes = sum(len(text.encode()) for text in texts) / 1000
    rates = (f"{kilobytes / ms:.1f}" for ms in least_ms(encode_ours, encode_theirs))
    return [f"`{model}`", *rates, *(f"{ms:.0f}" for ms in loads)]


def main() -> None:
    from text_library import REAL_MODELS

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=REAL_MODELS)
    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    texts = [path.read_text(encoding="utf-8") for path in sorted((ROOT / "docs").glob("*.md"))]
    header = ["Tokenizer", "hexcast, MB/s", "`tokenizers`, MB/s", "hexcast loads in, ms", "`tokenizers` loads in, ms"]
    pages.publish("tokenizer", pages.table(header, (measure(model, texts) for model in parser.parse_args().models)))


if __name__ == "__main__":
    main()
