"""The models that are compared, as hexcast programs and as GGUF files. Each file is made once, and kept."""

import functools
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import hexcast
import peer

CONTEXT = 2048
SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
# The formats of llama.cpp that each precision is compared with.
FORMATS = {"w4a16": ("Q4_0", "Q4_K_M"), "w8a16": ("Q8_0",)}


def write_wide_layers(folder: Path) -> None:
    """Two random layers of Llama 3.2 1B's shape. The vocabulary is the 256 bytes, so that the head costs nothing."""
    import tokenizers
    import torch
    import transformers

    torch.manual_seed(0)
    shape = {"hidden_size": 2048, "intermediate_size": 8192, "num_attention_heads": 32, "num_key_value_heads": 8}
    config = transformers.LlamaConfig(vocab_size=256, num_hidden_layers=2, tie_word_embeddings=True, **shape)
    transformers.LlamaForCausalLM(config).bfloat16().save_pretrained(folder)
    letters = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE({letter: i for i, letter in enumerate(letters)}, []))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel()
    tokenizer.decoder = tokenizers.decoders.ByteLevel()
    transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer).save_pretrained(folder)


@dataclass
class Model:
    title: str
    folder: Path
    name: str | None  # on Hugging Face; None for the random layers
    long_prompt: int

    @functools.cached_property
    def source(self) -> str:
        if not self.name and not (self.folder / "source/tokenizer.json").exists():
            write_wide_layers(self.folder / "source")
        return self.name or str(self.folder / "source")

    def load(self) -> Any:
        import torch
        import transformers

        return transformers.AutoModelForCausalLM.from_pretrained(self.source, dtype=torch.float32).eval()

    def step_bytes(self, precision: str, position: int) -> float:
        """What one of hexcast's decode steps must read: the layers' weights, an 8-bit head, and the cache."""
        config = json.loads((self.folder / "config.json").read_text())
        width, layers = config["hidden_size"], config["num_hidden_layers"]
        key_width = config["num_key_value_heads"] * config["head_dim"]
        weights = layers * width * (2 * width + 2 * key_width + 3 * config["intermediate_size"])
        weight_bytes = weights * (17 / 32 if precision == "w4a16" else 1) + width * config["vocab_size"]
        return float(weight_bytes + layers * 2 * key_width * 4 * position)

    def path(self, kind: str) -> Path:
        """The file for one of hexcast's precisions, or one of llama.cpp's formats."""
        path = self.folder / f"{kind}.{'hxp' if kind in FORMATS else 'gguf'}"
        if path.exists():
            return path
        print(f"Making {path}", flush=True)
        self.folder.mkdir(parents=True, exist_ok=True)
        if kind in FORMATS:
            # Random weights have no accuracy to keep, so any text calibrates them.
            texts = None if self.name else ["The quick brown fox jumps over the lazy dog. " * 3]
            hexcast.from_pretrained(
                self.source, path, context=CONTEXT, precision=kind, calibration=texts, no_verify=True
            ).close()
        else:
            floats = self.folder / "float32.gguf"
            model = self.load()
            model.config.to_json_file(self.folder / "config.json")
            peer.write_gguf(model, floats)
            peer.quantize(floats, path, kind)
            floats.unlink()
        return path


class Hexcast:
    """A program with the interface of peer.Llama."""

    def __init__(self, path: Path, threads: int) -> None:
        self.program = hexcast.load(path, threads=threads)
        self.chunk = self.program.prefill.inputs[0].shape[1]
        self.position = 0

    def rewind(self, position: int) -> None:
        self.position = position

    def feed(self, tokens: list[int]) -> NDArray[np.float32]:
        """Takes one token, or whole chunks."""
        method, length = (self.program.decode, 1) if len(tokens) == 1 else (self.program.prefill, self.chunk)
        for chunk in np.array(tokens).reshape(-1, 1, length):
            logits: NDArray[np.float32] = method(
                chunk, np.arange(self.position, self.position + length), np.array([length - 1])
            )
            self.position += length
        return logits.reshape(-1)

    def close(self) -> None:
        self.program.close()
