"""What is known without the network: files on disk, headers read before, and the catalogue."""

import hashlib
import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from urllib.parse import quote

from core import paths
from core.errors import RidgelineError
from core.models import catalogue, header, names, shape
from core.models.header import Header, Tensor
from core.models.model_file import Family, ModelFile, Projector
from core.models.names import HubPath


@dataclass(frozen=True)
class LocalModel:
    weights: tuple[Path, ...]
    projector: Path | None

    @property
    def files(self) -> list[Path]:
        return [*self.weights, self.projector] if self.projector else [*self.weights]


def stored_path(location: HubPath) -> Path:
    revision = "" if location.revision == names.MAIN else f"@{quote(location.revision, safe='')}"
    return paths.models_folder() / f"{location.repository}{revision}" / location.file


def starter_paths(starter: str) -> LocalModel:
    folder, name = paths.models_folder() / starter, names.STARTERS[starter].partition("/")[2]
    projector = folder / f"mmproj-{name}-F16.gguf" if starter == names.STARTER_VISION else None
    return LocalModel((folder / f"{name}-F16.gguf",), projector)


def weight_paths(model: str) -> tuple[Path, ...]:
    """Where a model's weights are, or will be once downloaded."""
    if model in names.STARTERS:
        return starter_paths(model).weights
    location = names.locate(model)
    first = location if isinstance(location, Path) else stored_path(location)
    return tuple(first.with_name(shard) for shard in names.shards_of(first.name))


def projector_path(projector: str) -> Path:
    return (projector in names.STARTERS and starter_paths(projector).projector) or weight_paths(projector)[0]


def on_disk(model: str, projector: str | None) -> LocalModel | None:
    local = LocalModel(weight_paths(model), projector_path(projector) if projector else None)
    return local if all(path.is_file() for path in local.files) else None


def describe(model: str) -> ModelFile | None:
    """The best description at hand, or None if only Hugging Face can tell."""
    location = None if model in names.STARTERS else names.locate(model)
    model = location.model if isinstance(location, HubPath) else str(location or model)
    files = weight_paths(model)
    if isinstance(location, Path):
        if missing := next((path for path in files if not path.is_file()), None):
            raise RidgelineError(f"{missing.name} is missing. All the parts of a split model must be in one folder.")
        file = from_headers(str(files[0]), [header.read_file(path) for path in files], None)
        return replace(file, projector=_projector_beside(files[0], file))
    record = _read_record(model)
    if all(path.is_file() for path in files):
        # The file on disk outranks a header read since from the Hub, where it may have been replaced.
        file = from_headers(model, [header.read_file(path) for path in files], None)
        beside = _projector_beside(files[0], file) if location and not record else None
        return replace(file, projector=record[2] if record else beside or catalogue.usual_projector(file.family))
    return from_headers(model, *record[1:]) if record else catalogue.find(model)


def family(name: str) -> Family:
    """A catalogue family, with real headers in place of estimates where they have been read."""

    def best_known(listed: ModelFile) -> ModelFile:
        with suppress(RidgelineError, OSError):  # A damaged download is reported when it is loaded.
            return describe(listed.model) or listed
        return listed

    listed = catalogue.family(name)
    return replace(listed, files=tuple(map(best_known, listed.files)))


def from_headers(model: str, shards: Sequence[Header], projector: Projector | None) -> ModelFile:
    real_shape = shape.from_headers(shards, Path(model).name)
    size_bytes = sum(shard.file_bytes for shard in shards)
    if listed := catalogue.find(model):
        return replace(listed, shape=real_shape, size_bytes=size_bytes, projector=projector)
    family_name = catalogue.family_of(model) or names.base_name(model) or names.stem_of(model)
    owner = "" if Path(model).is_absolute() else model.removeprefix("hf.co/").partition("/")[0]
    return ModelFile(model, family_name, size_bytes, real_shape, projector, catalogue.PUBLISHERS.get(owner, owner))


def remember(model: str, checksum: str, shards: Sequence[Header], projector: Projector | None) -> None:
    record = {
        "checksum": checksum,
        "shards": [asdict(shard) for shard in shards],
        "projector": projector and asdict(projector),
    }
    with paths.replacing(_record_path(model)) as scratch:
        scratch.write_text(json.dumps(record), encoding="utf-8")


def remembered_headers(model: str, checksum: str) -> list[Header] | None:
    record = _read_record(model)
    return record[1] if record and record[0] == checksum else None


def _record_path(model: str) -> Path:
    return paths.cache_folder() / "headers" / f"{hashlib.sha256(model.encode()).hexdigest()[:32]}.json"


def _read_record(model: str) -> tuple[str, list[Header], Projector | None] | None:
    with suppress(OSError, ValueError, KeyError, TypeError):
        record = json.loads(_record_path(model).read_bytes())
        shards = [
            Header(**shard | {"tensors": [Tensor(*row) for row in shard["tensors"]]}) for shard in record["shards"]
        ]
        return record["checksum"], shards, record["projector"] and Projector(**record["projector"])
    return None


def _projector_beside(path: Path, file: ModelFile) -> Projector | None:
    """A projector in the same folder, if its name allows it and its output is the model's width."""

    def belongs(candidate: Path) -> bool:
        if names.base_name(candidate.name).lower() not in ("", names.base_name(path.name).lower()):
            return False
        with suppress(RidgelineError, OSError):
            width = header.read_file(candidate).metadata.get("clip.vision.projection_dim")
            return bool(width == file.shape.number("embedding_length"))
        return False

    best = names.best_projector(
        str(other) for other in path.parent.iterdir() if names.is_projector(other.name) and belongs(other)
    )
    return Projector(best, Path(best).stat().st_size) if best else None
