"""The benchmarks. `make bench` runs each as a module, from the project's root. See docs/benchmarks/README.md."""

import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
BUILD = ROOT / "build"

# The checkout's own Python package, and the tests' models and helpers.
sys.path[1:1] = [str(ROOT / folder) for folder in ("python", "tests/cases", "tests/python")]
