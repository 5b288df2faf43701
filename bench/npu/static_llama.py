"""Compiles a decode step of ExecuTorch's static Llama, in SmolLM2-135M's shape, as its llama.py does.

The weights are random, since simulated cycles do not depend on them. decoder.py runs this with the recorder in place.
"""

import argparse
import importlib.util
import sys
from typing import Any

import torch

from bench.npu import sdk

SHAPE = {"dim": 576, "hidden_dim": 1536, "n_heads": 9, "n_kv_heads": 3, "vocab_size": 49152}
# Its recipe for SmolLM2 has 8-bit weights and a 16-bit cache. That for Llama 3.2 1B has 4-bit weights in blocks of 32,
# and an 8-bit cache, head and first four down projections.
RECIPES = {"w8a16": "Smollm2QuantRecipe", "w4a16": "Llama3_1BQuantRecipe"}


def skip_initializer(package: str) -> None:
    """Makes a package's modules importable without running its __init__.py."""
    spec = importlib.util.find_spec(package)
    assert spec, f"{package} is not installed"
    sys.modules[package] = importlib.util.module_from_spec(spec)


def build_model(layers: int, context: int, cache_bits: int, hadamard: bool) -> tuple[Any, tuple[torch.Tensor, ...]]:
    from executorch.backends.qualcomm.utils.utils import convert_linear_to_conv2d
    from executorch.examples.models.llama.model_args import ModelArgs
    from executorch.examples.qualcomm.oss_scripts.llama.model.static_llama import LlamaModel

    config = ModelArgs(
        **SHAPE, n_layers=layers, max_batch_size=1, max_seq_len=context, max_context_len=context, use_kv_cache=True
    )
    config.enable_r3, config.kv_io_bit_width, config.enable_masked_softmax = hadamard, cache_bits, False
    model = LlamaModel(config)
    for layer in model.layers:
        layer.attention.prepare_attention_conv()
        layer.feed_forward.prepare_feedforward_conv()
    tokens, masks, positions, keys, values = model.get_example_inputs()
    inputs = (tokens, *masks, positions, *map(torch.randn_like, keys + values))
    return convert_linear_to_conv2d(model).eval(), inputs


def quantize(model: Any, inputs: tuple[torch.Tensor, ...], recipe: Any) -> Any:
    from executorch.backends.qualcomm.quantizer.quantizer import QnnQuantizer
    from executorch.backends.qualcomm.serialization.qc_schema import QcomChipset
    from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

    quantizer = QnnQuantizer(soc_model=QcomChipset[sdk.SOC])
    quantizer.set_recipe(recipe.recipe)
    observed = prepare_pt2e(torch.export.export(model, inputs, strict=True).module(), quantizer)
    observed(*inputs)
    return convert_pt2e(observed)


def lower(model: Any, inputs: tuple[torch.Tensor, ...], cache_bits: int) -> None:
    """The cache, the mask and the logits enter and leave the graph quantized."""
    from executorch.backends.qualcomm._passes import TagQuantIO
    from executorch.backends.qualcomm._passes.qnn_pass_manager import get_qnn_pass_manager_cls
    from executorch.backends.qualcomm.builders.utils import is_graph_output
    from executorch.backends.qualcomm.serialization import qc_schema
    from executorch.backends.qualcomm.utils import constants, utils

    def port_dtype(node: Any) -> torch.dtype | None:
        is_input = node.op == "placeholder" and node.name.startswith(("args_", "atten_mask"))
        if not is_input and not is_graph_output(node):
            return None
        shape = node.meta["val"].shape
        is_cache = len(shape) == 4 and not node.name.startswith("atten_mask")
        return torch.uint8 if is_cache and cache_bits == 8 else torch.uint16

    manager = get_qnn_pass_manager_cls()
    passes = manager.get_capture_program_passes()
    passes[TagQuantIO][constants.QCOM_PASS_ACTIVATE_KEY] = True
    passes[TagQuantIO][constants.QCOM_PASS_ARGS_KWARGS_DEFAULTS_KEY]["get_quant_io_dtype_fn"] = port_dtype
    options = utils.generate_htp_compiler_spec(use_fp16=False)
    spec = utils.generate_qnn_executorch_compiler_spec(qc_schema.QcomChipset[sdk.SOC], options, use_mha2sha=True)
    order = manager.get_passes_dependency_for_capture_program()
    utils.to_edge_transform_and_lower_to_qnn(model, inputs, spec, dep_table=order, passes_job=passes)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("precision", choices=RECIPES)
    parser.add_argument("layers", type=int)
    parser.add_argument("context", type=int)
    arguments = parser.parse_args()
    sdk.import_executorch()
    skip_initializer("executorch.examples.qualcomm.oss_scripts.llama")  # which needs torchtune, to read checkpoints
    from executorch.examples.qualcomm.oss_scripts.llama import static_llm_quant_recipe

    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    recipe = getattr(static_llm_quant_recipe, RECIPES[arguments.precision])()
    bits = recipe.get_kv_io_bit_width()
    model, inputs = build_model(arguments.layers, arguments.context, bits, hadamard=arguments.precision == "w8a16")
    lower(quantize(model, inputs, recipe), inputs, bits)


if __name__ == "__main__":
    main()
