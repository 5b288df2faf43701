"""llama.cpp, built for this processor from the source release of llama-cpp-python, and called through its bindings."""

import ctypes
import importlib
import os
import subprocess
import sys
import tarfile
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bench import cache, pages

VERSION = "0.3.38"
BINDINGS_NEED = "diskcache==5.6.3"
UNBUILT_PARTS = ("COMMON", "TESTS", "TOOLS", "EXAMPLES", "SERVER", "APP")
SOURCE = f"llama_cpp_python-{VERSION}"


def build(folder: Path) -> None:
    pip = [sys.executable, "-m", "pip", "--quiet"]
    release = ["--no-binary", "llama-cpp-python", f"llama-cpp-python=={VERSION}"]
    subprocess.run([*pip, "download", "--no-deps", "--dest", str(folder), *release], check=True)
    with tarfile.open(folder / f"{SOURCE}.tar.gz") as archive:
        archive.extractall(folder, filter="data")
    subprocess.run([*pip, "install", "--no-deps", "--target", str(folder / "packages"), BINDINGS_NEED], check=True)
    flags = ["-GNinja", "-DCMAKE_BUILD_TYPE=Release", "-DGGML_NATIVE=ON", "-DBUILD_SHARED_LIBS=ON"]
    flags += [f"-DLLAMA_BUILD_{part}=OFF" for part in UNBUILT_PARTS]
    subprocess.run(["cmake", "-S", f"{SOURCE}/vendor/llama.cpp", "-B", "native", *flags], cwd=folder, check=True)
    subprocess.run(["cmake", "--build", "native", "--target", "llama"], cwd=folder, check=True)


def set_up() -> None:
    """Builds the library for this processor unless it is kept, and makes `llama_cpp` and `gguf` importable."""
    folder = cache.folder("decode/llama.cpp", cache.key_of(VERSION, pages.processor()), build)
    os.environ["LLAMA_CPP_LIB_PATH"] = str(folder / "native/bin")
    sys.path += [str(folder / part) for part in (SOURCE, f"{SOURCE}/vendor/llama.cpp/gguf-py", "packages")]


def _api() -> Any:
    api = importlib.import_module("llama_cpp")
    importlib.import_module("llama_cpp._logger").set_verbose(False)
    return api


def write_gguf(model: Any, path: Path) -> None:
    """Writes a transformers Llama with plain rotary embeddings in float32, without its tokenizer."""
    gguf, config = importlib.import_module("gguf"), model.config
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_tokenizer_model("none")
    writer.add_vocab_size(config.vocab_size)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for name, parameter in model.named_parameters():
        weight = parameter.detach().float().numpy()
        if "q_proj" in name or "k_proj" in name:  # llama.cpp rotates neighbouring values, not a head's two halves
            weight = weight.reshape(-1, 2, config.head_dim // 2, weight.shape[1]).swapaxes(1, 2).reshape(weight.shape)
        writer.add_tensor(names.get_name(name, try_suffixes=(".weight",)), weight)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def quantize(source: Path, path: Path, format_name: str) -> None:
    api = _api()
    options = api.llama_model_quantize_default_params()
    options.ftype = getattr(api, f"LLAMA_FTYPE_MOSTLY_{format_name}")
    if api.llama_model_quantize(bytes(source), bytes(path), ctypes.byref(options)):
        raise SystemExit(f"llama.cpp could not quantize {source}.")


class Llama:
    """A model and a context with llama.cpp's defaults, but for the threads and the kind of attention.

    llama.cpp runs most of the last layer only on the rows whose logits are wanted. `all_rows` wants them all.
    """

    def __init__(self, path: Path, context: int, threads: int, flash_attention: bool, all_rows: bool = False) -> None:
        self.wanted = (ctypes.c_int8 * context)(*[1] * context) if all_rows else None
        api = self.api = _api()
        api.llama_backend_init()
        self.model = api.llama_model_load_from_file(bytes(path), api.llama_model_default_params())
        options = api.llama_context_default_params()
        options.n_ctx, options.n_threads, options.n_threads_batch = context, threads, threads
        options.flash_attn_type = int(flash_attention)
        self.context = self.model and api.llama_init_from_model(self.model, options)
        if not self.context:
            raise SystemExit(f"llama.cpp could not load {path}.")
        self.vocabulary = api.llama_vocab_n_tokens(api.llama_model_get_vocab(self.model))

    def rewind(self, position: int) -> None:
        self.api.llama_memory_seq_rm(self.api.llama_get_memory(self.context), 0, position, -1)

    def feed(self, tokens: list[int]) -> NDArray[np.float32]:
        """Appends the tokens, and returns the logits after the last."""
        array = (self.api.llama_token * len(tokens))(*tokens)
        batch = self.api.llama_batch_get_one(array, len(tokens))
        batch.logits = self.wanted
        if self.api.llama_decode(self.context, batch):
            raise SystemExit("llama.cpp failed to decode.")
        return np.ctypeslib.as_array(self.api.llama_get_logits_ith(self.context, -1), (self.vocabulary,))

    def close(self) -> None:
        self.api.llama_free(self.context)
        self.api.llama_model_free(self.model)
