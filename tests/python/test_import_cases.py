"""The small models in tests/cases, on the CPU. The large ones are in `make test-models`."""

import shutil

import pitfalls
import pytest
import torch
from case import write_case

from harness import ROOT, Case

VERSIONS = sorted((ROOT / "tests" / "cases" / "torch_versions").iterdir())


@pytest.mark.parametrize("name", pitfalls.CASES)
def test_pitfall(tmp_path, name):
    torch.manual_seed(0)
    write_case(tmp_path, *pitfalls.CASES[name]())
    Case(tmp_path).check()


@pytest.mark.parametrize("folder", VERSIONS, ids=lambda folder: folder.name)
def test_archive_of_each_release(tmp_path, folder):
    report = Case(shutil.copytree(folder, tmp_path / "case")).check()
    assert report["verified"], "the pickled sample was not read"
