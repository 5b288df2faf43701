"""Distils a model's Jinja chat template into a description that src/text/chat.c renders without Jinja.

The template is rendered on probe conversations, and the text around their messages is read off. The description is then
compared with the template on many seeded conversations. It is JSON:

    {"without_system": FORM, "with_system": FORM or null, "refused": {ROLE: [WORD, ...]}}

A round is a user's message and the reply to it. A FORM has a list of parts for the "only" round of a conversation, and
for the "first", "middle" and "last" rounds of a longer one. A part is one of these:

    {"text": TEXT}
    {"date": FORMAT}    today's date, by strftime
    {"role": ROLE}      that role's message in this round, through these optional filters, in order:
        "after": MARKER keeps what follows the last MARKER, and "strip_after" strips the start of that
        "strip_left" and "strip_right", which like "strip_after" are "spaces" or "newlines"

A message is refused if it holds a WORD that the template reacts to in some other way. "" stands for a blank message.
"""

import itertools
import json
import random
import re
from collections.abc import Iterator
from typing import Any

Part = dict[str, str]
Form = dict[str, list[Part]]
Conversation = list[dict[str, str]]

ROLES = ("system", "user", "assistant")
STRIPPED = {"": "", "spaces": None, "newlines": "\n"}  # the argument of str.strip
BLANKS = ("", " ", "\n")
PROOF_CONVERSATIONS = 300

# Characters for private use enclose the probes' messages and dates, so that they can be found in the result.
MARKED = re.compile("\ue000([0-9]+)\ue001|\ue002(.*?)\ue003", re.DOTALL)
STRING = r"""(?:'((?:[^'\\]|\\.)*)'|"((?:[^"\\]|\\.)*)")"""


class TemplateError(ValueError):
    """The chat template does something that a description cannot express."""


def _date(layout: str) -> str:
    return f"\ue002{layout}\ue003"


def _probe(has_system: bool, rounds: int) -> Conversation:
    roles = ["system"] * has_system + ["user", "assistant"] * rounds
    return [{"role": role, "content": f"\ue000{index}\ue001"} for index, role in enumerate(roles[:-1])]


def _with_content(conversation: Conversation, index: int, content: str) -> Conversation:
    return [{**message, "content": content} if i == index else message for i, message in enumerate(conversation)]


def _rounds(conversation: Conversation) -> Iterator[tuple[str, dict[str, int]]]:
    """Each round's name in a form, and the index of each role's message in that round."""
    start = int(conversation[0]["role"] == "system")
    for index in range(start, len(conversation), 2):
        is_first, is_last = index == start, index == len(conversation) - 1
        name = ("only" if is_last else "first") if is_first else ("last" if is_last else "middle")
        yield name, {"system": 0, "user": index, "assistant": index + 1}


def _filtered(part: Part, text: str) -> str:
    if "after" in part and part["after"] in text:
        text = text.split(part["after"])[-1].lstrip(STRIPPED[part.get("strip_after", "")])
    return text.lstrip(STRIPPED[part.get("strip_left", "")]).rstrip(STRIPPED[part.get("strip_right", "")])


def _render(form: Form, conversation: Conversation) -> str:
    def text_of(part: Part, places: dict[str, int]) -> str:
        if "role" in part:
            return _filtered(part, conversation[places[part["role"]]]["content"])
        return _date(part["date"]) if "date" in part else part["text"]

    return "".join(text_of(part, places) for name, places in _rounds(conversation) for part in form[name])


def _strings(pattern: str, source: str) -> list[str]:
    """The string literals that a pattern finds in a template's code."""
    code = " ".join(re.findall(r"\{[{%].*?[%}]\}", source, re.DOTALL))
    escapes = {"n": "\n", "t": "\t", "r": "\r"}
    literals = (single or double for single, double in re.findall(pattern, code, re.DOTALL))
    return sorted({re.sub(r"\\(.)", lambda found: escapes.get(found[1], found[1]), text) for text in literals} - {""})


class _Distiller:
    def __init__(self, tokenizer: Any) -> None:
        self.tokenizer = tokenizer
        try:
            source = tokenizer.get_chat_template()
        except ValueError as error:  # it has several templates, and no default
            raise TemplateError(str(error)) from error
        self.source = f"{{% macro strftime_now(layout) %}}{_date('{{ layout }}')}{{% endmacro %}}\n{source}"
        self.words = _strings(STRING, source)
        self.markers = _strings(r"split\(\s*" + STRING, source)
        self.forms: dict[bool, Form] = {}  # by whether there is a system message
        self.refused: dict[str, list[str]] = {}

    def apply(self, conversation: Conversation) -> str | Exception:
        try:
            return self.tokenizer.apply_chat_template(
                conversation, tokenize=False, add_generation_prompt=True, chat_template=self.source
            )
        except Exception as error:  # a template is a program, and may raise anything
            return error

    def agrees(self, conversation: Conversation) -> bool:
        return _render(self.forms[conversation[0]["role"] == "system"], conversation) == self.apply(conversation)

    def read_rounds(self, probe: Conversation) -> Form:
        """Cuts the template's result into parts, and ends a round after each reply."""
        text = self.apply(probe)
        if isinstance(text, Exception):
            raise TemplateError(f"the chat template fails on a plain conversation: {text}")
        rounds: list[list[Part]] = [[]]
        shown, done = [], 0
        for found in MARKED.finditer(text):
            part = {"role": probe[int(found[1])]["role"]} if found[1] else {"date": found[2]}
            rounds[-1] += [{"text": text[done : found.start()]}, part]
            rounds += [[]] * (part.get("role") == "assistant")
            shown += [int(found[1])] if found[1] else []
            done = found.end()
        rounds[-1].append({"text": text[done:]})
        turns = [index for index, message in enumerate(probe) if message["role"] != "system"]
        if len(set(shown)) != len(probe) or [index for index in shown if index in turns] != turns:
            raise TemplateError("the chat template drops, repeats or reorders messages")
        names = (name for name, _ in _rounds(probe))
        return {name: [p for p in parts if p != {"text": ""}] for name, parts in zip(names, rounds, strict=True)}

    def filters(self) -> Iterator[Part]:
        """Every combination of filters, the simplest first."""
        cuts = [("", ""), *itertools.product(self.markers, STRIPPED)]
        for (marker, after), left, right in itertools.product(cuts, STRIPPED, STRIPPED):
            chosen = {"after": marker, "strip_after": after, "strip_left": left, "strip_right": right}
            yield {key: value for key, value in chosen.items() if value}

    def fit_filters(self, form: Form, probe: Conversation) -> None:
        """Gives each message the filters that explain the most of some telling contents."""
        contents = [f"\n \nx{middle}y\n \n" for middle in ["", *(f"{m}\n \nz{m}\n \n" for m in self.markers)]]
        for index, message in enumerate(probe):
            parts = [
                part
                for name, places in _rounds(probe)
                for part in form[name]
                if part.get("role") == message["role"] and places[message["role"]] == index
            ]
            trials = [(content, self.apply(_with_content(probe, index, content))) for content in contents]
            plain, mark = _render(form, probe), message["content"]
            scores = [
                (sum(plain.replace(mark, _filtered(filters, content)) == text for content, text in trials), filters)
                for filters in self.filters()
            ]
            for part in parts:
                part.update(max(scores, key=lambda scored: scored[0])[1])

    def read_form(self, has_system: bool) -> Form:
        form: Form = {}
        for probe in (_probe(has_system, 1), _probe(has_system, 3)):
            form |= self.read_rounds(probe)
            self.fit_filters(form, probe)
        return form

    def find_refused(self, role: str) -> list[str]:
        probes = [_probe(has_system, rounds) for has_system in self.forms for rounds in (1, 2)]
        places = [(probe, i) for probe in probes for i, message in enumerate(probe) if message["role"] == role]

        def differs(*contents: str) -> bool:
            return not all(self.agrees(_with_content(*place, content)) for place in places for content in contents)

        if differs("x y\n\nz"):
            raise TemplateError(f"the chat template rewrites the {role}'s messages in a way that hexcast cannot follow")
        words = [word for word in self.words if word.strip() and differs(word, f"x {word} y")]
        shortest = [word for word in words if not any(other != word and other in word for other in words)]
        return shortest + [""] * differs(*BLANKS)

    def is_refused(self, message: dict[str, str]) -> bool:
        content = message["content"]
        return any(word in content if word else not content.strip() for word in self.refused[message["role"]])

    def prove(self) -> None:
        rng = random.Random(0)
        fragments = [
            "Hi",
            "two words",
            "Été 漢字 🙂",
            "{{ 1 }}",
            "<b>&\"'\\",
            " ",
            "\n",
            "\n\n",
            "\t",
            "\r\n",
            "\u00a0",
        ]
        for _ in range(PROOF_CONVERSATIONS):
            conversation = _probe(rng.choice(list(self.forms)), rng.randint(1, 6))
            for message in conversation:
                message["content"] = "".join(rng.choices(fragments + self.markers, k=rng.randint(0, 5)))
                if self.is_refused(message):
                    message["content"] = fragments[0]
            if not self.agrees(conversation):
                raise TemplateError(
                    f"the chat template does more than hexcast can describe: for {conversation}, "
                    f"it gives {self.apply(conversation)!r}"
                )


def describe(tokenizer: Any) -> str:
    """The description of a transformers tokenizer's chat template. Raises TemplateError if none can be made."""
    if not getattr(tokenizer, "chat_template", None):
        raise TemplateError("the tokenizer has no chat template")
    distiller = _Distiller(tokenizer)
    distiller.forms[False] = distiller.read_form(has_system=False)
    with_system = _probe(has_system=True, rounds=1)
    text = distiller.apply(with_system)
    if isinstance(text, str) and with_system[0]["content"] in text:  # some templates refuse or ignore it
        distiller.forms[True] = distiller.read_form(has_system=True)
    distiller.refused = {role: distiller.find_refused(role) for role in ROLES}
    distiller.prove()
    forms = {"without_system": distiller.forms[False], "with_system": distiller.forms.get(True)}
    return json.dumps(forms | {"refused": distiller.refused}, ensure_ascii=False)
