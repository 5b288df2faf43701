"""Real models' tokenizers against the `tokenizers` library. `make test-models` runs this, since it downloads them."""

import random
from pathlib import Path

import pytest
import tokenizers
import transformers
from huggingface_hub import hf_hub_download

from hexcast import _chat
from text_library import REAL_MODELS, ChatTemplate, Tokenizer, conversations, differences


@pytest.mark.parametrize("model", REAL_MODELS)
def test_tokens_and_text_equal_the_librarys(model):
    text = Path(hf_hub_download(model, "tokenizer.json")).read_text(encoding="utf-8")
    assert differences(tokenizers.Tokenizer.from_str(text), Tokenizer(text), count=10_000) == []


def test_the_chat_prompt_equals_transformers():
    reference = transformers.AutoTokenizer.from_pretrained(REAL_MODELS[0])
    ours, template = Tokenizer(reference.backend_tokenizer.to_str()), ChatTemplate(_chat.describe(reference))
    for conversation in conversations(random.Random(0), 500):
        expected = reference.apply_chat_template(conversation, add_generation_prompt=True, return_dict=False)
        assert ours.encode_chat(template, conversation) == expected
