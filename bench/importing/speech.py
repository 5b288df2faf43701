"""Synthesizes speech with a Piper voice (VITS, as ONNX), beside ONNX Runtime, on one thread of the CPU.

The noise scales are 0, so that both compute the same sound. Exits 1 unless they agree to 60 dB.
"""

import json
import sys
from functools import partial
from pathlib import Path

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download

import hexcast
from bench import pages
from bench.measures import least_ms, sqnr_db

VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
MOST_IDS, MOST_FRAMES, MIN_DB = 128, 320, 60
PHRASES = {
    "Hello world.": "həlˈoʊ wˈɜːld.",  # noqa: RUF001
    "Welcome to the world of speech synthesis!": "wˈɛlkʌm tə ðə wˈɜːld ʌv spˈiːtʃ sˈɪnθəsˌɪs!",  # noqa: RUF001
    "The quick brown fox jumps over the lazy dog.": "ðə kwˈɪk bɹˈaʊn fˈɑːks dʒˈʌmps ˌoʊvɚ ðə lˈeɪzi dˈɑːɡ.",  # noqa: RUF001
}


def main() -> None:
    model, settings = (hf_hub_download("rhasspy/piper-voices", VOICE + suffix) for suffix in ("", ".json"))
    table = json.loads(Path(settings).read_text(encoding="utf-8"))["phoneme_id_map"]
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    peer = onnxruntime.InferenceSession(model, options)
    program = hexcast.compile(model, shape=f"input=1x{MOST_IDS}", capacity=MOST_FRAMES, threads=1)

    rows = []
    for text, phonemes in PHRASES.items():
        ids = np.array([[table[symbol][0] for symbol in f"^_{'_'.join(phonemes)}_$"]])
        inputs = {"input": ids, "input_lengths": np.array([ids.size]), "scales": np.array([0, 1, 0], np.float32)}
        padded = inputs | {"input": np.pad(ids, ((0, 0), (0, MOST_IDS - ids.size)))}
        ours, theirs = partial(program, **padded), partial(peer.run, None, inputs)
        (expected,) = theirs()
        if (score := sqnr_db(expected, ours())) < MIN_DB:
            sys.exit(f"the sounds for {text!r} agree only to {score:.0f} dB")
        rows.append([text, f"{expected.size:,}", f"{score:.0f} dB", *(f"{ms:.0f} ms" for ms in least_ms(ours, theirs))])
    pages.publish(
        "speech", pages.table(["Text", "Samples", "SQNR against ONNX Runtime", "hexcast", "ONNX Runtime"], rows)
    )


if __name__ == "__main__":
    main()
