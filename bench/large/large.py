"""Measures what a large language model costs: to compile, in its file, and in memory while it generates.

The model has the shape of Llama 3.2 1B, with random bfloat16 weights. Memory is the peak resident size of all the
command's processes together, mapped files included.
"""

import argparse
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from bench import ROOT, cache, pages
from bench.command import Usage, measured

TOKENIZER = "HuggingFaceTB/SmolLM2-135M-Instruct"
TARGETS = {"cpu": [], "SM8650": ["--soc", "SM8650", "--no-cache"]}
CALIBRATION_CHARACTERS, PROMPT_CHARACTERS = 8000, 2000


def make_model(layers: int, folder: Path) -> None:
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer, LlamaConfig

    config = LlamaConfig(
        vocab_size=128256,
        hidden_size=2048,
        intermediate_size=8192,
        num_hidden_layers=layers,
        num_attention_heads=32,
        num_key_value_heads=8,
        max_position_embeddings=131072,
        tie_word_embeddings=True,
    )
    torch.manual_seed(0)
    AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).save_pretrained(folder)
    AutoTokenizer.from_pretrained(TOKENIZER).save_pretrained(folder)


def row(work: str, usage: Usage, program: Path) -> list[str]:
    return [work, f"{usage.cpu_seconds:.0f} s", f"{usage.peak_mb:,.0f} MB", f"{program.stat().st_size / 1e6:,.0f} MB"]


def rows(layers: int, targets: list[str]) -> Iterator[list[str]]:
    model = cache.folder("large", cache.key_of(layers, Path(__file__)), partial(make_model, layers))
    text, program = cache.scratch("large") / "calibration.txt", cache.scratch("large") / "model.hxp"
    text.write_text((ROOT / "LICENSE").read_text()[:CALIBRATION_CHARACTERS])
    for target in targets:
        flags = ["--context", 2048, "--precision", "w4a16", "--calib", text, "--no-verify", *TARGETS[target]]
        _, usage = measured("from-pretrained", model, "-o", program, *flags)
        yield row(f"Compiling for {'the CPU' if target == 'cpu' else target}", usage, program)
        if target == "cpu":
            _, usage = measured(
                "generate", program, "--prompt", text.read_text()[:PROMPT_CHARACTERS], "--max-tokens", 64
            )
            yield row("Generating on the CPU", usage, program)
        program.unlink()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--layers", type=int, default=16)
    parser.add_argument("--target", nargs="+", choices=TARGETS, default=list(TARGETS))
    args = parser.parse_args()
    pages.publish(
        "large", pages.table(["Work", "Processor time", "Peak memory", "File"], rows(args.layers, args.target))
    )


if __name__ == "__main__":
    main()
