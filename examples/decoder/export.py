"""Exports a Hugging Face decoder with a static cache, and writes the data that decoder.py needs beside it.

That is PyTorch's greedy answer to one prompt, and other texts to calibrate on, which the model writes itself.
"""

import argparse
from pathlib import Path

import torch
from safetensors.torch import save_file
from transformers import AutoModelForCausalLM, AutoTokenizer, GenerationConfig, PreTrainedModel
from transformers.integrations.executorch import convert_and_export_with_cache

CHUNK, CACHE, NEW_TOKENS = 32, 128, 32
CALIBRATED_STEPS = 8
PROMPT = (
    "A lighthouse is a tower with a bright lamp at the top. It stands on a rocky coast or at the mouth of a harbour, "
    "and its purpose is to warn ships of danger and to guide them home."
)
OPENINGS = ("The", "Once", "In", "To", "When", "Dear", "def", "A", "Why", "Scientists", "Here", "She")


def save_calls(path: Path, tokens: torch.Tensor, first: int, end: int, length: int) -> None:
    """One sequence of calls, each of `length` tokens."""
    path.parent.mkdir(parents=True, exist_ok=True)
    positions = torch.arange(first, end).view(-1, length)
    save_file({"input_ids": tokens[positions].unsqueeze(1), "cache_position": positions}, path)


def save_calibration(model: PreTrainedModel, openings: torch.Tensor, folder: Path) -> None:
    """Writes the start of each text for prefill, and its end for decode. hexcast pairs the files by name order."""
    filled = CACHE - CHUNK
    torch.manual_seed(0)
    count = filled + CALIBRATED_STEPS
    texts = model.generate(openings, do_sample=True, min_length=count, max_length=count)
    for index, text in enumerate(texts):
        save_calls(folder / "prefill" / f"{index:02}.safetensors", text, 0, filled, CHUNK)
        save_calls(folder / "decode" / f"{index:02}.safetensors", text, filled, count, 1)


def export(model: PreTrainedModel, tokens: torch.Tensor, path: Path) -> None:
    model.generation_config = GenerationConfig(
        use_cache=True, cache_implementation="static", cache_config={"batch_size": 1, "max_cache_len": CACHE}
    )
    length = torch.export.Dim("length", max=CACHE - 1)
    shapes = {"input_ids": {1: length}, "cache_position": {0: length}}
    program = convert_and_export_with_cache(model, tokens, torch.arange(CHUNK), shapes, strict=False)
    torch.export.save(program, path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    options = parser.parse_args()
    tokenizer = AutoTokenizer.from_pretrained(options.model)
    model = AutoModelForCausalLM.from_pretrained(options.model, dtype=torch.float32).eval()

    openings = torch.tensor([tokenizer.encode(word)[:1] for word in OPENINGS])
    save_calibration(model, openings, options.folder / "calibration")
    prompt = torch.tensor([tokenizer.encode(PROMPT)[:CHUNK]])
    tokens = model.generate(prompt, do_sample=False, max_new_tokens=NEW_TOKENS, eos_token_id=None)
    with torch.no_grad():
        logits = model(tokens).logits
    save_file({"prompt": prompt[0], "tokens": tokens[0], "logits": logits[0]}, options.folder / "pytorch.safetensors")
    tokenizer.save_pretrained(options.folder / "tokenizer")
    export(model, prompt, options.folder / "decoder.pt2")


if __name__ == "__main__":
    main()
