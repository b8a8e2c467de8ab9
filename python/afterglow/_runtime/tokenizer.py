"""The tokenizer and the chat template that a generator was saved with."""

from __future__ import annotations

import datetime
import json
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NoReturn

from afterglow._errors import Error, FormatError, InputError

#: transformers' own arguments. Any other goes to the template.
_NOT_VARIABLES = (
    "chat_template",
    "continue_final_message",
    "max_length",
    "padding",
    "return_assistant_tokens_mask",
    "return_dict",
    "return_tensors",
    "tokenizer_kwargs",
    "truncation",
)


class Tokenizer:
    """Its methods are those of transformers' tokenizers, on lists of token ids."""

    def __init__(
        self, definition: str, chat_template: str | None, special_tokens: Mapping[str, Any]
    ) -> None:
        import tokenizers

        try:
            parsed = tokenizers.Tokenizer.from_str(definition)
            # From version 1 on, only what it compiles can encode.
            self._backend = parsed.compile() if hasattr(parsed, "compile") else parsed
        except Exception as error:  # the library raises nothing more specific
            raise FormatError(f"the model's tokenizer is not valid: {error}") from error
        self.chat_template = chat_template
        self._special_tokens = special_tokens

    def encode(self, text: str, add_special_tokens: bool = True) -> list[int]:
        try:
            text.encode()
        except UnicodeEncodeError as error:  # as Python passes on bytes that it could not decode
            raise InputError(f"the text is not UTF-8, at character {error.start}") from None
        ids: list[int] = self._backend.encode(text, add_special_tokens=add_special_tokens).ids
        return ids

    def decode(self, ids: Iterable[int], skip_special_tokens: bool = False) -> str:
        text: str = self._backend.decode(list(map(int, ids)), skip_special_tokens)
        return text

    def apply_chat_template(
        self,
        messages: Sequence[Mapping[str, Any]],
        *,
        add_generation_prompt: bool = False,
        tokenize: bool = True,
        **variables: Any,
    ) -> Any:
        """Token ids, or without `tokenize` the text."""
        import jinja2.sandbox

        for name in _NOT_VARIABLES:
            if variables.get(name):
                raise InputError(f"apply_chat_template does not support the argument '{name}'")
        if self.chat_template is None:
            raise Error("the model's tokenizer has no chat template")

        def refuse(message: str) -> NoReturn:
            raise jinja2.TemplateError(message)

        # A file need not be trusted, so its template runs in a sandbox.
        jinja = jinja2.sandbox.ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        jinja.filters["tojson"] = lambda x, **options: json.dumps(
            x, **{"ensure_ascii": False} | options
        )
        jinja.globals |= {
            "raise_exception": refuse,
            "strftime_now": datetime.datetime.now().strftime,
        }
        given = {"tools": None, "documents": None, **self._special_tokens, **variables}
        try:
            text = jinja.from_string(_without_generation_tags(self.chat_template)).render(
                given, messages=messages, add_generation_prompt=add_generation_prompt
            )
        except jinja2.TemplateError as error:
            raise InputError(f"the chat template fails: {error}") from error
        return self.encode(text, add_special_tokens=False) if tokenize else text


def _without_generation_tags(template: str) -> str:
    """transformers marks the assistant's turns with them, for training."""
    return re.sub(
        r"(\{%-?\s*)(end)?generation(\s*-?%\})",
        lambda m: f"{m[1]}{'endif' if m[2] else 'if true'}{m[3]}",
        template,
    )
