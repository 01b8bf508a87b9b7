"""A slot on disk: a SHA-256 of the rest, one line of JSON, the cache, then each checkpoint.

llama.cpp loads a damaged or mismatched state without complaint, so both are checked here.
"""

import hashlib
import json
from pathlib import Path

import llama_cpp

from core.engine.worker.context import Context
from core.engine.worker.projector import Tile
from core.engine.worker.slot import WHOLE, Slot
from core.paths import replacing

_SHAPING_SETTINGS = ("cache_type_k", "cache_type_v", "flash_attn", "parallel", "slot_context")


def save(slot: Slot, path: Path) -> None:
    states = [slot.read_state(WHOLE), *slot.checkpoints.values()]
    contents = {
        "key": _key(slot.context),
        "items": [[item.key, item.cells, item.positions] if isinstance(item, Tile) else item for item in slot.items],
        "checkpoints": list(slot.checkpoints),
        "sizes": [len(state) for state in states],
    }
    parts: list[bytes | bytearray] = [json.dumps(contents).encode() + b"\n", *states]
    checksum = hashlib.sha256()
    for part in parts:
        checksum.update(part)
    with replacing(path) as scratch, scratch.open("wb") as file:
        file.writelines([checksum.digest(), *parts])


def restore(slot: Slot, path: Path) -> bool:
    slot.rewind(0)
    if not path.is_file():
        return False
    with path.open("rb") as file:
        checksum = file.read(hashlib.sha256().digest_size)
        if hashlib.file_digest(file, "sha256").digest() != checksum:
            return False
        file.seek(len(checksum))
        contents = json.loads(file.readline())
        if contents["key"] != _key(slot.context):
            return False
        cache, *checkpoints = (bytearray(file.read(size)) for size in contents["sizes"])
    if not slot.write_state(cache, WHOLE):
        slot.rewind(0)
        return False
    slot.record(Tile(*item) if isinstance(item, list) else item for item in contents["items"])
    slot.checkpoints = dict(zip(contents["checkpoints"], checkpoints, strict=True))
    return True


def _key(context: Context) -> str:
    files = [(str(file.resolve()), file.stat().st_size, file.stat().st_mtime_ns) for file in context.model.files]
    return repr((llama_cpp.__version__, files, [getattr(context.settings, name) for name in _SHAPING_SETTINGS]))
