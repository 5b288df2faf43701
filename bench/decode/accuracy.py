"""Each file's perplexity, and its KL divergence from PyTorch, on Debian's fortunes, which nothing was calibrated on."""

import json
import runpy
from pathlib import Path

import numpy as np

import peer
from models import CONTEXT, FORMATS, Hexcast, Model

WINDOWS, WINDOW = 8, 256
KINDS = [kind for precision, formats in FORMATS.items() for kind in (precision, *formats)]


def _measure(model: Model, kinds: list[str]) -> dict[str, list[float]]:
    """Tokens are decoded one at a time, as a program gives only its last position's logits."""
    import torch
    import transformers

    fortunes = runpy.run_path(str(Path(__file__).parents[1] / "quantization/corpora.py"))["fortunes"]
    stream = transformers.AutoTokenizer.from_pretrained(model.source).encode(
        "\n".join(fortunes("test")[:200]), verbose=False
    )
    reference = model.load()
    runners = {
        kind: Hexcast(model.path(kind), 1) if kind in FORMATS else peer.Llama(model.path(kind), CONTEXT, 1, True)
        for kind in kinds
    }
    sums = {kind: np.zeros(2) for kind in ["PyTorch", *kinds]}
    for first in range(0, WINDOWS * WINDOW, WINDOW):
        tokens, targets = stream[first : first + WINDOW], torch.tensor(stream[first + 1 : first + WINDOW + 1])
        with torch.no_grad():
            exact = reference(torch.tensor([tokens])).logits[0].log_softmax(-1)
        for kind, total in sums.items():
            logs = exact
            if runner := runners.get(kind):
                runner.rewind(0)
                logs = torch.stack([torch.tensor(runner.feed([token])) for token in tokens]).log_softmax(-1)
            total += [-float(logs[range(WINDOW), targets].sum()), float((exact.exp() * (exact - logs)).sum())]
    for runner in runners.values():
        runner.close()
    count = WINDOWS * WINDOW
    return {kind: [float(np.exp(loss / count)), float(divergence / count)] for kind, (loss, divergence) in sums.items()}


def accuracy_rows(model: Model) -> list[list[str]]:
    """A file's figures are kept beside it, until it is made again."""
    kept = {kind: model.folder / f"{kind}.accuracy.json" for kind in ["PyTorch", *KINDS]}
    stale = [
        kind
        for kind in KINDS
        if not kept[kind].exists() or kept[kind].stat().st_mtime < model.path(kind).stat().st_mtime
    ]
    for kind, figures in (_measure(model, stale) if stale else {}).items():
        kept[kind].write_text(json.dumps(figures))
    rows = [["Format", "File, MB", "Perplexity", "KL divergence"]]
    for kind, path in kept.items():
        perplexity, divergence = json.loads(path.read_text())
        if kind in KINDS:
            title = f"{'hexcast' if kind in FORMATS else 'llama.cpp'} {kind}"
            rows.append(
                [title, f"{model.path(kind).stat().st_size / 1e6:.0f}", f"{perplexity:.2f}", f"{divergence:.4f}"]
            )
        else:
            rows.append(["PyTorch, float32", "", f"{perplexity:.2f}", ""])
    return rows
