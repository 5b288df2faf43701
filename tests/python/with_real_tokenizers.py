"""Real models' tokenizers against the `tokenizers` library. `make test-models` runs this, since it downloads them."""

from pathlib import Path

import pytest
import tokenizers
from huggingface_hub import hf_hub_download

from text_library import Tokenizer, differences

MODELS = [
    "HuggingFaceTB/SmolLM2-135M-Instruct",
    "openai-community/gpt2",
    "openai/whisper-tiny",
    "google-t5/t5-small",
    "FacebookAI/xlm-roberta-base",
    "google-bert/bert-base-uncased",
]


@pytest.mark.parametrize("model", MODELS)
def test_tokens_and_text_equal_the_librarys(model):
    text = Path(hf_hub_download(model, "tokenizer.json")).read_text(encoding="utf-8")
    assert differences(tokenizers.Tokenizer.from_str(text), Tokenizer(text), count=10_000) == []
