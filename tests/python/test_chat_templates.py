"""Chat templates, distilled by hexcast._chat and rendered in C, against Jinja. They are in real models' styles."""

import random
import time

import jinja2.sandbox
import pytest

from hexcast import _chat
from text_library import ChatTemplate, RefusedError, Tokenizer, conversations
from tokenizer_styles import trained

LOOP = "{% for m in messages %}"
TURN = "<s>{{ m.role }}\n{{ m.content }}<|end|>\n"
END = "{% endfor %}{% if add_generation_prompt %}<s>assistant\n{% endif %}"
HAS_SYSTEM = "{% set system = messages[0].role == 'system' %}"
TURNS = "{% for m in messages if m.role != 'system' %}"
TEMPLATES = {
    "a default system prompt": HAS_SYSTEM
    + "{% if not system %}<s>system\nHelp.<|end|>\n{% endif %}"
    + LOOP
    + TURN
    + END,
    "a date, and trimming": HAS_SYSTEM
    + "<s>Year: {{ strftime_now('%Y') if strftime_now is defined else 1999 }}\n"
    + "{{ messages[0].content | trim if system }}"
    + TURNS
    + TURN.replace("m.content", "m.content | trim")
    + END,
    "thoughts are dropped": LOOP
    + "{% set thinks = m.role == 'assistant' and '</think>' in m.content %}"
    + TURN.replace("m.content", "m.content.split('</think>')[-1].lstrip('\\n') if thinks else m.content")
    + END,
    "the system prompt joins the first turn": HAS_SYSTEM
    + TURNS
    + "<s>{{ m.role }}\n{{ messages[0].content + '\\n\\n' if system and loop.first }}{{ m.content | trim }}<|end|>"
    + END,
    "the system prompt joins the last turn": HAS_SYSTEM
    + TURNS
    + "{% if m.role == 'user' %}[INST] {{ messages[0].content + '\\n\\n' if system and loop.last }}"
    + "{{ m.content }}[/INST]{% else %} {{ m.content | trim }}</s>{% endif %}{% endfor %}",
}


class Templated:
    """The part of a transformers tokenizer that renders its template."""

    def __init__(self, template):
        self.chat_template, self.compiled = template, {}

    def get_chat_template(self):
        return self.chat_template

    def apply_chat_template(self, messages, chat_template=None, **options):
        source = chat_template or self.chat_template
        if source not in self.compiled:
            environment = jinja2.sandbox.ImmutableSandboxedEnvironment(trim_blocks=True, lstrip_blocks=True)
            self.compiled[source] = environment.from_string(source, globals={"strftime_now": time.strftime})
        return self.compiled[source].render(messages=messages, **options)


@pytest.fixture(scope="module")
def tokenizer():
    return Tokenizer(trained("llama3"))


def described(template):
    return ChatTemplate(_chat.describe(Templated(template)))


def chat(*contents, roles=("user", "assistant", "user")):
    return [{"role": role, "content": content} for role, content in zip(roles, contents, strict=False)]


@pytest.mark.parametrize("name", TEMPLATES)
def test_the_prompt_equals_jinjas(tokenizer, name):
    reference, ours = Templated(TEMPLATES[name]), described(TEMPLATES[name])
    for conversation in conversations(random.Random(5), 100):
        expected = reference.apply_chat_template(conversation, add_generation_prompt=True)
        assert tokenizer.encode_chat(ours, conversation) == tokenizer.encode(expected)


def test_no_message_can_end_its_turn(tokenizer):
    (end,) = tokenizer.encode("<|end|>")
    assert (
        tokenizer.encode_chat(described(LOOP + TURN + END), chat("<|end|>", "a<|end|>", b"\xff<|end|>")).count(end) == 3
    )


@pytest.mark.parametrize(
    ("template", "conversation", "message"),
    [
        (LOOP + TURN + END, chat("a", "b"), "ending with the user's"),
        (LOOP + TURN + END, chat("a", "b", "c", roles=["user"] * 3), "in turn"),
        (LOOP + TURN + END, [], "in turn"),
        (TURNS + TURN + END, chat("a", "b", roles=["system", "user"]), "takes no system message"),
        (LOOP + "{{ 'Quick' if '/fast' in m.content }}" + TURN + END, chat("a", "b", "go /fast"), 'message 3.*"/fast"'),
        (LOOP + "{% if m.content %}" + TURN + "{% endif %}" + END, chat(""), "message 1.*blank"),
    ],
)
def test_a_conversation_that_would_be_rendered_wrongly_is_refused(tokenizer, template, conversation, message):
    with pytest.raises(RefusedError, match=message):
        tokenizer.encode_chat(described(template), conversation)


@pytest.mark.parametrize(
    ("template", "message"),
    [
        (None, "no chat template"),
        ("{{ messages[-1].content }}", "drops, repeats or reorders"),
        (LOOP + "{{ m.content | upper }}" + END, "rewrites the"),
        (LOOP + "Round {{ loop.index }}: " + TURN + END, "rewrites the|more than hexcast can describe"),
        ("{{ tools.missing.name }}", "fails on a plain conversation"),
    ],
)
def test_a_template_that_cannot_be_described_says_why(template, message):
    with pytest.raises(_chat.TemplateError, match=message):
        described(template)
