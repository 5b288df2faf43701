"""Has a model write the texts that it is calibrated on."""

import contextlib
from typing import Any

import jinja2
import torch
from transformers.cache_utils import Cache, DynamicLayer

from hexcast._transformers.loading import Pretrained

# What float programs are checked on, and what an encoder reads if the user gives no texts.
SENTENCES = (
    "A lighthouse is a tower with a bright lamp at the top, which warns ships of rocks and guides them home.",
    "The train to the city leaves at 9:15, and a return ticket costs $24.50.",
    'She asked, "Would you like to see the old museum before it closes?"',
    "To make the dough, mix 500 g of flour with water and salt; then leave it to rise for two hours.",
    "In 1969, after a journey of four days, two astronauts landed on the Moon.",
    "My friends have never been to the mountains in winter, so we are going in January.",
    "The committee will publish its report on housing, schools and transport next week.",
    "Please restart the computer (and the router) if the problem comes back!",
)
_OPENINGS = (
    "The history of",
    "Once upon a time",
    "def ",
    "1. ",
    "Dear ",
    "Scientists have",
    "In 19",
    "# ",
    '"Why',
    "The company said",
    "Ingredients:\n",
    "She",
    "import ",
    "Let x be",
    "Chapter",
    "I think",
    "The court",
    "Q: ",
    "La ",
    "Yesterday",
    "Table 2",
)
_QUESTIONS = (
    "Why is the sky blue?",
    "Write a short story about a fox.",
    "Write a Python function that sorts a list.",
    "Give me five tips for a job interview.",
    "What is 17 times 23? Show your work.",
    "Explain how a vaccine works.",
    "Write an email to my landlord about a leak.",
    "Plan a weekend in Rome.",
    "Who was Napoleon?",
    "Compare cats and dogs as pets.",
    "Hello! How are you?",
)

# Writing costs about one multiplication for each weight and token, so a larger model writes shorter texts.
_WEIGHT_TOKENS, _FEWEST_TOKENS, _MOST_TOKENS = 2e12, 2048, 8192
_TEXT_LENGTH, _ANSWER_LENGTH, _SHORTEST_ANSWER = 128, 32, 4


def _prompts(tokenizer: Any) -> list[list[int]]:
    prompts = [tokenizer.encode(opening) for opening in _OPENINGS]
    for question in _QUESTIONS:
        text = question
        with contextlib.suppress(ValueError, jinja2.TemplateError):  # there is no template, or it refuses this
            messages = [{"role": "user", "content": question}]
            text = tokenizer.apply_chat_template(messages, add_generation_prompt=True, tokenize=False)
        prompts.append(tokenizer.encode(text, add_special_tokens=text is question))
    # The questions are spread among the openings, so that any run of texts has both.
    return [prompts[i * 11 % len(prompts)] for i in range(len(prompts))]


class _GrowingLayer(DynamicLayer):
    """A layer's cache that grows inside a buffer. That of transformers is copied whole for each new token."""

    def __init__(self, capacity: int) -> None:
        super().__init__()
        self.capacity, self.count = capacity, 0

    def update(self, keys: Any, values: Any, *_args: Any, **_kwargs: Any) -> tuple[Any, Any]:
        if not self.count:
            self.buffers = [rows.new_empty(*rows.shape[:2], self.capacity, rows.shape[3]) for rows in (keys, values)]
        first, self.count, self.is_initialized = self.count, self.count + keys.shape[2], True
        for buffer, rows in zip(self.buffers, (keys, values), strict=True):
            buffer[:, :, first : self.count] = rows
        self.keys, self.values = (buffer[:, :, : self.count] for buffer in self.buffers)
        return self.keys, self.values


def write_texts(pretrained: Pretrained, wrapper: Any) -> list[list[int]]:
    """Samples a batch of varied texts from a decoder, as tokens. The same model always writes the same ones. It ignores
    the generation config, which would narrow the choices, and a text goes on past its stop token."""
    prompts = _prompts(pretrained.tokenizer)
    total = int(min(max(_WEIGHT_TOKENS / pretrained.model.num_parameters(), _FEWEST_TOKENS), _MOST_TOKENS))
    prompts *= max(1, total // (len(prompts) * _TEXT_LENGTH))
    length = min(total // len(prompts), pretrained.context)
    texts = torch.tensor([(prompt + [-1] * length)[:length] for prompt in prompts])
    cache = Cache(layers=[_GrowingLayer(length) for _ in wrapper.cache])
    generator = torch.Generator().manual_seed(0)
    for position in range(1, length):
        logits = wrapper.call(cache, input_ids=texts[:, position - 1 : position]).logits[:, 0]
        sums = logits.softmax(1).cumsum(1)
        drawn = torch.searchsorted(sums, torch.rand(len(sums), 1, generator=generator) * sums[:, -1:])[:, 0]
        texts[:, position] = torch.where(texts[:, position] < 0, drawn, texts[:, position])
    return [*texts.tolist()]


def answer(wrapper: Any, source: dict[str, Any], settings: dict[str, Any]) -> list[int]:
    """The tokens that the decoder of an encoder-decoder reads, as it gives its greedy answer to one source."""
    wrapper.encode(**source)
    forced = {1: settings.get("forced_bos_token_id")}
    if "no_timestamps_token_id" in settings:
        task = settings.get("transcribe_token_id")
        forced = {2: task, 3: settings["no_timestamps_token_id"]} if task else {1: settings["no_timestamps_token_id"]}
    tokens = [settings["start_token_id"]]
    while len(tokens) < min(_ANSWER_LENGTH, wrapper.context):
        best = int(wrapper.decode(torch.tensor([tokens[-1:]]), torch.tensor([len(tokens) - 1])).argmax())
        token = best if forced.get(len(tokens)) is None else forced[len(tokens)]
        if token in settings["eos_token_ids"] and len(tokens) >= _SHORTEST_ANSWER:
            break
        tokens.append(token)
    return tokens
