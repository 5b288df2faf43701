"""The example's custom ops, exported once, and the flags that define them in each of the three ways."""

import functools
import runpy
import subprocess
from dataclasses import dataclass

import numpy as np
import safetensors.numpy
import torch

from harness import ROOT, Case, run_program, sqnr_db

EXAMPLE = ROOT / "examples" / "custom_op"
PROVIDER = "MyOpsInterfaceProvider"


def build_plugin(source, library, *flags, compiler="cc"):
    strict = ["-std=c11", "-Wall", "-Wextra", "-Wpedantic", "-Werror", "-fvisibility=hidden"]
    subprocess.run(
        [compiler, *strict, "-shared", "-fPIC", f"-I{ROOT}/include", source, "-o", library, *flags], check=True
    )
    return library


@functools.cache
def load_example():
    """Once, since an op cannot be registered twice."""
    return runpy.run_path(str(EXAMPLE / "export.py"))


@dataclass(frozen=True)
class Example(Case):
    @property
    def inputs(self):
        return self.folder / "inputs.npy"

    @property
    def bodies(self):
        names = ("mul3", "clip_and_reduce")
        return tuple(f"--define-op=my_ops::{name}={self.folder}/{name}.pt2" for name in names)

    @property
    def plugin(self):
        return "--plugin", self.folder / "kernels.so"

    @property
    def package(self):
        """Any file will do for tests/c/qnn_wrapper, which plays the package."""
        return "--op-package", f"{self.folder}/libQnnMyOps.so:{PROVIDER}"

    @property
    def mapping(self):
        return "--config", EXAMPLE / "op_package.json"

    def worst_db(self, *flags):
        """Of a run, against PyTorch with the ops' own kernels."""
        actual = run_program(self.program, self.inputs, *flags)
        return min(sqnr_db(expected, actual[name]) for name, expected in self.expected.items())


def export_example(folder):
    example = Example(folder)
    model = load_example()["export"](folder)
    with torch.no_grad():
        results = model(torch.from_numpy(np.load(example.inputs)))
    expected = {f"output_{index}": result.numpy() for index, result in enumerate(results)}
    safetensors.numpy.save_file(expected, folder / "expected.safetensors")
    build_plugin(EXAMPLE / "kernels.c", example.plugin[1])
    (folder / "libQnnMyOps.so").write_text("a package")
    return example
