"""One Generate command on its way: what is left to evaluate, and what has been said."""

import codecs
import itertools
import time
from collections.abc import Callable

from core.engine.protocol import THINK_CLOSE, Checkpoint, Completion, Done, Ending, Generate, Image, Streamed, Usage
from core.engine.worker.context import Context
from core.engine.worker.sampler import Sampler
from core.engine.worker.slot import Item, Slot, cells_of
from core.errors import ContextFullError, EngineError, RidgelineError

FLUSH_S = 0.06
"""Tokens closer together than this travel in one message, to leave the CPU to the engine."""


class Request:
    def __init__(
        self, command: Generate, context: Context, reply: Callable[[object], None], is_cancelled: Callable[[], bool]
    ) -> None:
        self.is_cancelled = is_cancelled
        self.is_over = False
        self._reply = reply
        self._context = context
        self._sampling = command.sampling
        self._in_reasoning = command.starts_in_reasoning
        self._received_s = time.perf_counter()
        self._first_token_at_s = self._last_token_at_s = self._flushed_at_s = 0.0
        self._utf8 = codecs.getincrementaldecoder("utf-8")(errors="replace")
        self._unsent = ""
        self._generated = self._cached = self._read = 0

        self.items: list[Item] = []
        """The prompt, then the reply so far. The slot holds a prefix of these."""
        self._checkpoint_at = 0
        self._tokenize(command)
        self._prompt_cells = cells_of(self.items)
        if self._prompt_cells >= context.slot_cells:
            raise ContextFullError(
                f"The conversation takes {self._prompt_cells:,} tokens and the context holds {context.slot_cells:,}. "
                "Start a new chat, or load the model with a larger context."
            )
        self._sampler = Sampler(command.sampling, context)

    @property
    def is_reading(self) -> bool:
        return self._read < self._prompt_cells

    def begin(self, slot: Slot) -> None:
        # The last token is evaluated even if it is cached: its logits are not.
        shared = min(slot.shared_length(self.items), len(self.items) - 1)
        if shared < len(slot.items):
            slot.rewind(shared)
        self._cached = self._read = cells_of(slot.items)
        self._flush()
        if self._sampling.n_predict == 0:
            self.end("limit")

    def next_tokens(self, slot: Slot, most: int) -> list[int]:
        """What to evaluate next, up to the checkpoint or the next image. Empty if an image is next."""
        start = len(slot.items)
        stop = min(start + most, self._checkpoint_at) if start < self._checkpoint_at else start + most
        run = itertools.takewhile(lambda item: isinstance(item, int), self.items[start:stop])
        return [item for item in run if isinstance(item, int)]

    def evaluated(self, slot: Slot, count: int, batch_index: int) -> None:
        """The next `count` items are now in the cache."""
        added = self.items[len(slot.items) : len(slot.items) + count]
        slot.record(added)
        if len(slot.items) == self._checkpoint_at:
            slot.checkpoint()
        if self.is_reading:
            self._read += cells_of(added)
        if len(slot.items) == len(self.items):
            self._accept(self._sampler.sample(batch_index))
        else:
            self._flush()

    def end(self, ending: Ending) -> None:
        self._flush()
        self.is_over = True
        self._reply(Done(Completion(ending, self._usage())))

    def fail(self, error: RidgelineError) -> None:
        self.is_over = True
        self._reply(error)

    def _tokenize(self, command: Generate) -> None:
        model = self._context.model
        for chunk in command.prompt:
            if isinstance(chunk, Checkpoint):
                self._checkpoint_at = len(self.items)
            elif not isinstance(chunk, Image):
                self.items += model.vocabulary.tokenize(chunk)
            elif model.projector:
                self.items += model.projector.tokenize(chunk)
            else:
                raise EngineError("This model was loaded without vision, so it cannot see images.")
        if model.vocabulary.wants_bos and self.items[:1] != [model.vocabulary.bos]:
            self.items.insert(0, model.vocabulary.bos)
            self._checkpoint_at += bool(self._checkpoint_at)
        if not self.items or not isinstance(self.items[-1], int):
            raise EngineError("A prompt must end in text.")

    def _accept(self, token: int) -> None:
        vocabulary = self._context.model.vocabulary
        now_s = time.perf_counter()
        self._first_token_at_s = self._first_token_at_s or now_s
        if vocabulary.ends_reply(token):
            self.end("finished")
            return
        self._last_token_at_s = now_s
        self._say(token)
        if self._in_reasoning and self._generated == self._sampling.reasoning_budget:
            room = self._sampling.n_predict - self._generated if self._sampling.n_predict > 0 else None
            for forced in vocabulary.tokenize(f"\n{THINK_CLOSE}\n\n")[:room]:
                self._say(forced)
        if 0 < self._sampling.n_predict <= self._generated:
            self.end("limit")
        elif self._prompt_cells + self._generated >= self._context.slot_cells:
            self.end("context_full")
        elif now_s - self._flushed_at_s >= FLUSH_S or self._generated == 1:
            self._flush()

    def _say(self, token: int) -> None:
        text = self._utf8.decode(self._context.model.vocabulary.piece(token))
        self._in_reasoning &= THINK_CLOSE not in text
        self._unsent += text
        self._generated += 1
        self.items.append(token)

    def _usage(self) -> Usage:
        return Usage(
            prompt_tokens=self._prompt_cells,
            cached_tokens=self._cached,
            read_tokens=self._read,
            generated_tokens=self._generated,
            first_token_s=self._first_token_at_s - self._received_s if self._first_token_at_s else None,
            generation_s=max(self._last_token_at_s - self._first_token_at_s, 0.0),
        )

    def _flush(self) -> None:
        self._reply(Streamed(self._unsent, self._usage()))
        self._unsent, self._flushed_at_s = "", time.perf_counter()
