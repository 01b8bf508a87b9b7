"""One sequence of a context, and the record of what its cache holds."""

import ctypes
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import TypeAlias

import llama_cpp

from core.engine.protocol import CHECKPOINTS_KEPT
from core.engine.worker.context import Context
from core.engine.worker.projector import Tile

Item: TypeAlias = int | Tile
WHOLE, RECURRENT_PART = 0, llama_cpp.LLAMA_STATE_SEQ_FLAGS_PARTIAL_ONLY


def cells_of(items: Iterable[Item]) -> int:
    return sum(item.cells if isinstance(item, Tile) else 1 for item in items)


class Slot:
    def __init__(self, context: Context, sequence: int) -> None:
        memory = llama_cpp.llama_get_memory(context.handle)
        assert memory
        self._memory = memory
        self.context = context
        self.sequence = sequence
        self.items: list[Item] = []
        self.position = 0
        self.checkpoints: dict[int, bytearray] = {}
        """The recurrent state after so many items, oldest first."""

    def shared_length(self, prompt: Sequence[Item]) -> int:
        pairs = enumerate(zip(self.items, prompt, strict=False))
        return next((index for index, (held, wanted) in pairs if held != wanted), min(len(self.items), len(prompt)))

    def record(self, items: Iterable[Item]) -> None:
        """Note what a decode has just added."""
        for item in items:
            # Without its chunk, so that the pixels are freed with the request.
            self.items.append(replace(item, chunk=None) if isinstance(item, Tile) else item)
            self.position += item.positions if isinstance(item, Tile) else 1

    def checkpoint(self) -> None:
        if self.context.model.forgets_the_past and len(self.items) not in self.checkpoints:
            while len(self.checkpoints) >= CHECKPOINTS_KEPT:
                del self.checkpoints[min(self.checkpoints)]
            self.checkpoints[len(self.items)] = self.read_state(RECURRENT_PART)

    def rewind(self, length: int) -> None:
        """Keep at most so many items, and nothing that a failed decode left behind.

        A recurrent state cannot be cut, so such a model goes back to its last checkpoint in range.
        """
        self.checkpoints = {at: state for at, state in self.checkpoints.items() if at <= length}
        if self.context.model.forgets_the_past:
            length = max(self.checkpoints, default=0)
            if length and not self.write_state(self.checkpoints[length], RECURRENT_PART):
                self.checkpoints, length = {}, 0
        kept, self.items, self.position = self.items[:length], [], 0
        self.record(kept)
        if not llama_cpp.llama_memory_seq_rm(self._memory, self.sequence, self.position, -1) and length:
            self.rewind(0)

    def read_state(self, part: int) -> bytearray:
        state = bytearray(llama_cpp.llama_state_seq_get_size_ext(self.context.handle, self.sequence, part))
        llama_cpp.llama_state_seq_get_data_ext(self.context.handle, _view(state), len(state), self.sequence, part)
        return state

    def write_state(self, state: bytearray, part: int) -> bool:
        handle = self.context.handle
        return bool(llama_cpp.llama_state_seq_set_data_ext(handle, _view(state), len(state), self.sequence, part))


def _view(state: bytearray) -> "ctypes.Array[ctypes.c_uint8]":
    return (ctypes.c_uint8 * len(state)).from_buffer(state)
