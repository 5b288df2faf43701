"""The files that a program carries so that it can generate text with no Python. src/generate/settings.h names them."""

import json
from pathlib import Path
from typing import Any

from hexcast import _c, _chat
from hexcast._calls import HOST, Owned, invoke
from hexcast._errors import warn


def _tokenizer_json(tokenizer: Any) -> bytes:
    """The tokenizer as transformers has set it up, which may differ from its file. This raises if the library lacks
    one of its features."""
    contents: bytes = tokenizer.backend_tokenizer.to_str().encode()
    parsed = Owned(_c.hx_tokenizer, _c.lib.hx_tokenizer_destroy)
    invoke(_c.lib.hx_tokenizer_create, contents, len(contents), HOST, parsed.pointer)
    return contents


def save_attachments(tokenizer: Any, settings: dict[str, Any], folder: Path) -> dict[str, Path]:
    contents = {"generation": json.dumps(settings).encode(), "tokenizer": _tokenizer_json(tokenizer)}
    try:
        if tokenizer.chat_template:
            contents["chat_template"] = _chat.describe(tokenizer).encode()
    except _chat.TemplateError as error:
        warn(f"the program takes plain prompts but cannot chat, since hexcast cannot follow its template: {error}")
    for name, data in contents.items():
        (folder / f"{name}.json").write_bytes(data)
    return {name: folder / f"{name}.json" for name in contents}
