"""Lists the names that the user docs show, a line for each. With python/ in PYTHONPATH, run it to print them.

The public headers, `--help` and the Python signatures are docs themselves. A JSON key counts only if a page shows it.
"""

import inspect
import re
import tempfile
from pathlib import Path

from harness import BUILD, NPU, ROOT, hexcast, hexcast_json

COMMANDS = [
    "doctor",
    "fetch",
    "compile",
    "from-pretrained",
    "inspect",
    "extract",
    "run",
    "generate",
    "bench",
    "compare",
    "train",
]
MODEL = ROOT / "tests/cases/torch_versions/torch_2.13"
DECLARATIONS = re.compile(
    r"typedef struct (?P<struct>\w+) \{(?P<members>.*?)\} \w+;"
    r"|enum \w+ \{(?P<constants>.*?)\}"
    r"|(?P<other>(?:HX_API|typedef(?! enum)|static inline) [^;{]*?) ?[;{]"
)


def c_names():
    """Members go with their place in the struct, and constants with their value, since binaries depend on both."""
    for header in sorted((ROOT / "include/hexcast").glob("*.h")):
        text = re.sub(r"/\*.*?\*/", "", header.read_text(), flags=re.S)
        yield from (f"c {name} = {value}" for name, value in re.findall(r"^#define (HX_\w+) (\d+)$", text, re.M))
        for found in DECLARATIONS.finditer(" ".join(re.sub(r"^#.*", "", text, flags=re.M).split())):
            if found["struct"]:
                members = found["members"].split(";")[:-1]
                yield from (f"c {found['struct']}[{i}] {member.strip()}" for i, member in enumerate(members))
            elif found["constants"]:
                yield from (f"c {constant.strip()}" for constant in found["constants"].split(","))
            else:
                yield "c " + found["other"].removeprefix("HX_API ")


def python_names():
    import hexcast as package

    def describe(name, value):
        if not inspect.isfunction(value):
            return [f"python {name}"]
        parameters = [p for p in inspect.signature(value).parameters.values() if p.name != "self"]
        places = ["" if p.kind is p.KEYWORD_ONLY else f"[{i}]" for i, p in enumerate(parameters)]
        listed = (
            f"python {name}{place} {p.replace(annotation=p.empty)}" for place, p in zip(places, parameters, strict=True)
        )
        return [f"python {name}", *listed]

    for name in package.__all__:
        value = getattr(package, name)
        yield from describe(name, value)
        if inspect.isclass(value):
            members = dict.fromkeys(inspect.get_annotations(value)) | vars(value)
            for member in members:
                if member == "__call__" or not member.startswith("_"):
                    yield from describe(f"{name}.{member}", members[member])


def flags():
    for binary, commands in (("hexcast", COMMANDS), ("hexcast-run", ["run", "bench", "train"])):
        for command in commands:
            shown = hexcast(command, "--help", binary=BUILD / binary).stdout
            for names in re.findall(r"^  ((?:-\w, )?--[a-z-]+)", shown, re.M):
                yield from (f"flag {binary} {command} {name}" for name in names.split(", "))


def key_paths(value, path=""):
    if isinstance(value, list):
        for item in value:
            yield from key_paths(item, path + "[]")
    elif isinstance(value, dict) and not path.endswith(".op_counts"):  # whose keys are data
        for key, item in value.items():
            yield f"{path}.{key}"
            yield from key_paths(item, f"{path}.{key}")


def words_in_code_font():
    pages = [ROOT / "README.md", *(ROOT / "docs").glob("*.md"), *(ROOT / "examples").rglob("*.md")]
    text = "".join(page.read_text() for page in pages if page.name != "architecture.md")
    return set(re.findall(r"\w+", " ".join(re.findall(r"```.*?```|`[^`\n]+`", text, re.S))))


def json_keys():
    """Runs commands that between them fill every part of the reports. It needs the emulator."""
    shown = words_in_code_font()
    model, inputs, training = (
        MODEL / "model.pt2",
        MODEL / "inputs.safetensors",
        ROOT / "tests/releases/format_1/trainable",
    )
    with tempfile.TemporaryDirectory() as scratch:
        program, weights, data = Path(scratch, "p.hxp"), Path(scratch, "w.safetensors"), training / "data.safetensors"
        quantize = ["compile", model, "-o", program, "--calib", inputs]
        for arguments in (
            ["doctor"],
            ["inspect", model, "--graph"],
            [*quantize, "--precision", "auto", "--min-sqnr", 30, "--input", inputs],
            ["compare", model, program, "--min-sqnr", 60],
            [*quantize, "--precision", "w8a8", *NPU, "--skip-op", "linear", "--no-cache"],
            ["inspect", program, "--graph"],
            ["run", program, "--input", inputs],
            ["bench", program, "--runs", 1, "--profile"],
            ["compare", model, program, "--min-local-sqnr", 90],
            ["train", training / "program.hxp", "--data", data, "--eval", data, "-o", weights],
            ["run", Path(scratch, "missing.hxp")],
        ):
            paths = key_paths(hexcast_json(*arguments, status=None))
            yield from (f"json {arguments[0]} {path[1:]}" for path in paths if set(re.findall(r"\w+", path)) <= shown)


KINDS = {"c": c_names, "python": python_names, "flag": flags, "json": json_keys}

if __name__ == "__main__":
    print(*(line for lines in KINDS.values() for line in dict.fromkeys(lines())), sep="\n")
