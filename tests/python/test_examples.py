"""The demo, run as its readers run it."""

import re
import sys
import zipfile

from harness import HEXCAST, ROOT, hexcast, needs_emulator

EXAMPLES = ROOT / "examples"
CLASSIFIER = EXAMPLES / "fashion_mnist" / "classifier.pt2"


def run_demo(folder, **env):
    demo = [EXAMPLES / "fashion_mnist" / "demo.py", "--images", 200, "--hexcast", HEXCAST, "--folder", folder]
    return hexcast(*demo, binary=sys.executable, env=env).stdout


@needs_emulator
def test_the_demo_keeps_its_accuracy_without_pytorch(tmp_path):
    (tmp_path / "torch.py").write_text("raise ImportError('the demo must not need PyTorch')")
    shown = run_demo(tmp_path, PYTHONPATH=tmp_path)
    exact, quantized = map(float, re.findall(r"([\d.]+)%  (?:fp32 on the CPU|w8a8 for SM8650, on the HTP emu)", shown))
    assert exact > 90 and quantized >= exact - 1.5
    assert "200 calls of forward on the HTP emulator" in shown

    def without_numbers(text):
        return re.sub(r"\d[\d.]*", "N", text)

    mark = "<!-- run by tests/python/test_examples.py -->\n```console\nbuild/demo"
    quoted = (ROOT / "README.md").read_text().partition(mark)[2].partition("```")[0].split("...\n")
    assert len(quoted) == 2 and all(without_numbers(part) in without_numbers(shown) for part in quoted)


def test_without_an_emulator_the_demo_says_so_and_uses_the_cpu(tmp_path):
    shown = run_demo(tmp_path, QNN_SDK_ROOT=tmp_path)
    assert "no HTP emulator here" in shown
    assert float(re.findall(r"([\d.]+)%  w8a8 on the CPU", shown)[0]) > 90


def test_the_committed_classifier_holds_no_absolute_path():
    with zipfile.ZipFile(CLASSIFIER) as archive:
        graph = next(archive.read(name) for name in archive.namelist() if name.endswith("models/model.json"))
    files = re.findall(rb'File \\"(.*?)\\"', graph)
    assert b"train.py" in files and not [file for file in files if file.startswith(b"/")]
