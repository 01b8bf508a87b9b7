"""Text to tokens and back."""

import ctypes
import hashlib
from functools import cached_property

import llama_cpp

_SPECIAL = llama_cpp.LLAMA_TOKEN_ATTR_CONTROL | llama_cpp.LLAMA_TOKEN_ATTR_USER_DEFINED


class Vocabulary:
    def __init__(self, model: llama_cpp.llama_model_p) -> None:
        handle = llama_cpp.llama_model_get_vocab(model)
        assert handle
        self.handle = handle
        self._piece = ctypes.create_string_buffer(1024)
        self.size: int = llama_cpp.llama_vocab_n_tokens(handle)
        self.bos: int = llama_cpp.llama_vocab_bos(handle)
        self.wants_bos: bool = llama_cpp.llama_vocab_get_add_bos(handle)
        self.bos_text = self._text(self.bos)
        self.eos_text = self._text(llama_cpp.llama_vocab_eos(handle))

    @cached_property
    def control_texts(self) -> dict[int, str]:
        """Tokens that give a prompt its structure. Some vocabularies flag runs of spaces too."""
        attributes = llama_cpp.llama_vocab_get_attr
        texts = {token: self._text(token) for token in range(self.size) if attributes(self.handle, token) & _SPECIAL}
        return {token: text for token, text in texts.items() if len(text.strip()) > 1}

    @cached_property
    def end_tokens(self) -> list[int]:
        return [token for token in self.control_texts if self.ends_reply(token)]

    def digest(self) -> str:
        return hashlib.sha256(b"\0".join(map(self.piece, range(self.size)))).hexdigest()

    def ends_reply(self, token: int) -> bool:
        return bool(llama_cpp.llama_vocab_is_eog(self.handle, token))

    def tokenize(self, text: str, *, parses_controls: bool = True) -> list[int]:
        raw = text.encode(errors="replace")
        # No token is shorter than a byte; some tokenizers add a leading space.
        tokens = (llama_cpp.llama_token * (len(raw) + 4))()
        count = llama_cpp.llama_tokenize(self.handle, raw, len(raw), tokens, len(tokens), False, parses_controls)
        return list(tokens[:count])

    def piece(self, token: int) -> bytes:
        """A token's bytes, which may end in the middle of a character."""
        length = llama_cpp.llama_token_to_piece(self.handle, token, self._piece, len(self._piece), 0, True)
        return ctypes.string_at(self._piece, max(length, 0))

    def _text(self, token: int) -> str:
        return self.piece(token).decode(errors="replace") if token >= 0 else ""
