"""A chat in the terminal."""

import sys
from dataclasses import replace

from core.chat.message import Message
from core.chat.reply import ENDING_NOTES, ReplyDelta, usage_text
from core.cli import output
from core.engine.protocol import Image
from core.errors import ContextFullError
from core.jobs import Event, finish
from core.running.session import Session


def answer_as_json(session: Session, message: Message) -> None:
    reply = finish(session.reply([message]))
    output.show_json(
        {
            "text": reply.text,
            "reasoning": reply.reasoning,
            "prompt_tokens": reply.usage.prompt_tokens,
            "cached_tokens": reply.usage.cached_tokens,
            "generated_tokens": reply.usage.generated_tokens,
            "tokens_per_s": reply.usage.tokens_per_s,
            "first_token_s": reply.usage.first_token_s,
            "ending": reply.ending,
        }
    )


def answer(session: Session, messages: list[Message]) -> None:
    """Stream a reply, and add as much of it as arrives to the messages."""
    history = list(messages)
    messages.append(Message("assistant", ""))

    def write(event: Event) -> None:
        if isinstance(event, ReplyDelta):
            so_far = messages[-1]
            output.say(event.reasoning + "\n\n" * bool(event.text and so_far.reasoning and not so_far.text), end="")
            output.show(event.text, end="")
            messages[-1] = replace(so_far, text=so_far.text + event.text, reasoning=so_far.reasoning + event.reasoning)

    try:
        reply = finish(session.reply(history), write)
    finally:
        output.show()
    output.say(f"[{usage_text(reply.usage)}] {ENDING_NOTES.get(reply.ending, '')}".strip())


def converse(session: Session, images: tuple[Image, ...]) -> None:
    output.say(f"{session.plan.file.title}. Ctrl+C stops a reply, /new starts again, /exit leaves.")
    messages: list[Message] = []
    while True:
        output.say("> ", end="")
        line = sys.stdin.readline()
        if not line or line.strip() == "/exit":
            return
        if line.strip() == "/new":
            messages.clear()
        elif line.strip():
            messages.append(Message("user", line.strip(), images=images))
            images = ()
            try:
                answer(session, messages)
            except KeyboardInterrupt:
                output.say(ENDING_NOTES["stopped"])
            except ContextFullError as error:
                del messages[-2:]
                output.say(error.message)
