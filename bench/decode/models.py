"""The models that are compared, as hexcast programs and as GGUF files."""

import functools
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import hexcast
from bench import cache
from bench.decode import peer

CONTEXT, NPU_CONTEXT = 2048, 1024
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
    name: str | None  # on Hugging Face; None for the random layers

    @functools.cached_property
    def source(self) -> str:
        return self.name or str(cache.folder("decode/random-layers", self.key(), write_wide_layers))

    def key(self, *more: object) -> str:
        return cache.key_of(self.name, Path(__file__), cache.versions("torch", "transformers"), *more)

    def load(self) -> Any:
        import torch
        import transformers

        return transformers.AutoModelForCausalLM.from_pretrained(self.source, dtype=torch.float32).eval()

    def step_bytes(self, precision: str, position: int) -> float:
        """What one of hexcast's decode steps must read: the layers' weights, an 8-bit head, and the cache."""
        import transformers

        config = transformers.AutoConfig.from_pretrained(self.source).to_dict()
        width, layers = config["hidden_size"], config["num_hidden_layers"]
        key_width = config["num_key_value_heads"] * config["head_dim"]
        weights = layers * width * (2 * width + 2 * key_width + 3 * config["intermediate_size"])
        weight_bytes = weights * (17 / 32 if precision == "w4a16" else 1) + width * config["vocab_size"]
        return float(weight_bytes + layers * 2 * key_width * 4 * position)

    def program(self, precision: str, soc: str | None = None) -> Path:
        """With from_pretrained's default quantization. A program for an SoC has a CPU twin."""
        options: dict[str, Any] = {"context": CONTEXT, "precision": precision, "no_verify": True}
        if soc:
            options |= {"soc": soc, "context": NPU_CONTEXT, "cpu_twin": True, "no_estimate": True}
        if not self.name:  # random weights have no accuracy to keep, so any text calibrates them
            options["calibration"] = ["The quick brown fox jumps over the lazy dog. " * 3]

        def write(folder: Path) -> None:
            print(f"compiling {folder.name}", file=sys.stderr)
            hexcast.from_pretrained(self.source, folder / "model.hxp", **options).close()

        name = f"decode/{self.title}.{precision}.{soc or 'cpu'}"
        return cache.folder(name, self.key(cache.build_key()), write) / "model.hxp"

    def gguf(self, format_name: str) -> Path:
        def write(folder: Path) -> None:
            peer.write_gguf(self.load(), folder / "float32.gguf")
            peer.quantize(folder / "float32.gguf", folder / "model.gguf", format_name)
            (folder / "float32.gguf").unlink()

        return cache.folder(f"decode/{self.title}.{format_name}", self.key(Path(peer.__file__)), write) / "model.gguf"


SMOLLM2 = Model("SmolLM2-135M", "HuggingFaceTB/SmolLM2-135M-Instruct")
WIDE_LAYERS = Model("Wide layers", None)


class Hexcast:
    """A program with the interface of peer.Llama. It is shown no QNN libraries, so one for an SoC runs on its twin."""

    def __init__(self, path: Path, threads: int) -> None:
        self.program = hexcast.load(path, threads=threads, qnn=cache.scratch("empty"))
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
