"""Holds sampling to a grammar."""

import ctypes
import weakref

import llama_cpp
import numpy as np

from core.engine.worker import log
from core.engine.worker.context import Context
from core.errors import RidgelineError

LIKELIEST_TRIED = 128
"""Checking a whole vocabulary against a grammar costs more than a token does, so these go first."""
_CANDIDATE = np.dtype([("id", np.int32), ("logit", np.float32), ("p", np.float32)])


class Constraint:
    def __init__(self, grammar: str, context: Context) -> None:
        self._context = context
        with log.captured() as output:
            handle = llama_cpp.llama_sampler_init_grammar(
                context.model.vocabulary.handle, grammar.encode(errors="replace"), b"root"
            )
        if not handle:
            raise RidgelineError("The schema is too large, or refers to itself without end.", output.getvalue())
        self._handle = handle
        weakref.finalize(self, llama_cpp.llama_sampler_free, handle)

    def sample(self, chain: "llama_cpp.llama_sampler_p", batch_index: int) -> int | None:
        """None if no token can come next."""
        size = self._context.model.vocabulary.size
        logits = self._context.logits(batch_index)
        for ids in (np.argpartition(logits, -min(LIKELIEST_TRIED, size))[-LIKELIEST_TRIED:], np.arange(size)):
            candidates = np.zeros(len(ids), _CANDIDATE)
            candidates["id"], candidates["logit"] = ids, logits[ids]
            llama_cpp.llama_sampler_apply(self._handle, ctypes.pointer(_array_of(candidates)))
            if len(allowed := candidates[np.isfinite(candidates["logit"])]):
                llama_cpp.llama_sampler_apply(chain, ctypes.pointer(array := _array_of(allowed)))
                token = int(array.data[array.selected].id)
                for sampler in (self._handle, chain):
                    llama_cpp.llama_sampler_accept(sampler, token)
                return token
        return None


def _array_of(candidates: "np.ndarray[tuple[int], np.dtype[np.void]]") -> llama_cpp.llama_token_data_array:
    return llama_cpp.llama_token_data_array(
        candidates.ctypes.data_as(llama_cpp.llama_token_data_p), len(candidates), -1, False
    )
