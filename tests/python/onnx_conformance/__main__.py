"""python -m onnx_conformance [PATTERN] [--page FILE]: lists the tests that do not pass, and fails if one is wrong."""

import argparse
import re
import sys
import tempfile
from collections import Counter
from pathlib import Path

from onnx_conformance.checking import all_cases, check
from onnx_conformance.page import page

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("pattern", nargs="?", default="", help="run only the tests whose name holds this pattern")
parser.add_argument("--page", type=Path, help="write the results here, as Markdown")
arguments = parser.parse_args()

with tempfile.TemporaryDirectory() as folder:
    outcomes = list(check(all_cases(), Path(folder), re.compile(arguments.pattern).search))
for outcome in outcomes:
    if outcome.verdict == "wrong" or (outcome.verdict == "refused" and outcome.has_our_dtypes and not arguments.page):
        print(outcome.verdict, outcome.name, " ".join(outcome.message.split())[:300])
print(dict(Counter(outcome.verdict for outcome in outcomes if outcome.has_our_dtypes)))
if arguments.page:
    arguments.page.write_text(page(outcomes))
sys.exit(any(outcome.verdict == "wrong" for outcome in outcomes))
