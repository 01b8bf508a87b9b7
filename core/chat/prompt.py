"""Renders a conversation with the model's own template, which is a stranger's code and runs in a sandbox."""

import json
import re
import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, NoReturn

from jinja2 import TemplateError
from jinja2.sandbox import ImmutableSandboxedEnvironment

from core.chat.message import Message
from core.engine.protocol import THINK_OPEN, Checkpoint, Chunk, ModelInfo
from core.errors import RidgelineError

CHATML = (
    "{% for message in messages %}{{ '<|im_start|>' + message.role + '\\n' + message.content + '<|im_end|>\\n' }}"
    "{% endfor %}{% if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}"
)
"""For a file that brings no template."""


@dataclass(frozen=True)
class Prompt:
    chunks: tuple[Chunk, ...]
    starts_in_reasoning: bool


class PromptBuilder:
    def __init__(self, model: ModelInfo) -> None:
        self._model = model
        self._source = model.chat_template or CHATML
        # Stand-ins that survive the template and that no message can contain.
        self._cut, self._image = (f"\ufdd0{uuid.uuid4().hex}\ufdd0" for _ in range(2))
        self._control = re.compile("(?=" + "|".join([*map(re.escape, model.control_texts), "(?!)"]) + ")(.)", re.DOTALL)
        environment = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        environment.filters["tojson"] = lambda value, **options: json.dumps(value, **{"ensure_ascii": False, **options})
        environment.globals |= {"raise_exception": _refuse, "strftime_now": lambda form: datetime.now().strftime(form)}
        try:
            # Transformers' {% generation %} marks text for training and prints nothing.
            self._template = environment.from_string(re.sub(r"{%-?\s*(end)?generation\s*-?%}", "", self._source))
        except TemplateError as error:
            raise RidgelineError(f"This model's chat template is broken ({error}). Try another file.") from None
        self._wants_parts = not self._takes_plain_text()

    @property
    def can_think(self) -> bool:
        return "enable_thinking" in self._source

    def build(self, messages: Sequence[Message], *, thinks: bool) -> Prompt:
        entries = [self._entry(message) for message in messages]
        whole = self._render(entries, add_generation_prompt=True, enable_thinking=thinks)
        history = self._render(entries, add_generation_prompt=False, enable_thinking=thinks)
        # The next prompt repeats the history, and may open the reply differently.
        settled = len(history) if whole.startswith(history) and history != whole else 0
        images = iter([image for message in messages for image in message.images])

        def chunks_of(text: str) -> list[Chunk]:
            pieces = re.split(f"{self._cut}|({self._image})", text)
            return [next(images) if piece == self._image else piece for piece in pieces if piece]

        chunks = (*chunks_of(whole[:settled]), Checkpoint(), *chunks_of(whole[settled:]))
        return Prompt(chunks, whole.rstrip().endswith(THINK_OPEN))

    def _entry(self, message: Message) -> dict[str, Any]:
        content = self._image * len(message.images) + self._defused(message.text)
        entry = {"role": message.role, "content": [{"type": "text", "text": content}] if self._wants_parts else content}
        return entry | ({"reasoning_content": self._defused(message.reasoning)} if message.reasoning else {})

    def _defused(self, text: str) -> str:
        """Cut each control token after its first character, so that it reaches the model as text."""
        return self._control.sub(lambda start: start[1] + self._cut, text)

    def _takes_plain_text(self) -> bool:
        try:
            return self._cut in self._render([{"role": "user", "content": self._cut}], add_generation_prompt=True)
        except RidgelineError:
            return False

    def _render(self, messages: list[dict[str, Any]], **switches: bool) -> str:
        try:
            return self._template.render(
                messages=messages, bos_token=self._model.bos_text, eos_token=self._model.eos_text, **switches
            )
        except Exception as error:
            raise RidgelineError(f"This model's chat template refused the conversation: {error}") from None


def _refuse(reason: str) -> NoReturn:
    raise TemplateError(reason)
