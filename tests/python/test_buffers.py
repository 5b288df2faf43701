"""Generating and training use memory that a device's NPU shares, and a late cancel keeps the KV cache."""

import json
import subprocess

from generators import Decoder, compile_speller
from harness import link_wrapping
from toy_programs import compile_trainable


def test_buffers_are_shared_and_a_late_cancel_keeps_the_cache(tmp_path):
    speller = compile_speller(Decoder().requires_grad_(False).export(tmp_path))
    trainable = compile_trainable(tmp_path / "trainable")
    probe = link_wrapping("hx_program_allocate_buffer", tmp_path / "probe", "tests/c/device_runner/buffers.c")
    found = json.loads(subprocess.check_output([probe, "generate", speller]))
    assert found == {"logits": 1, "tokens": 1, "cancelled": 1, "cached": 2}
    assert json.loads(subprocess.check_output([probe, "train", trainable.program])) == [1, 1]
