"""From a MODEL string to a description of it, and to its files on disk.

The network's libraries are imported only when the network is needed: they cost a fifth of a second.
"""

import re
from collections.abc import Callable
from pathlib import Path

from core.errors import RidgelineError
from core.jobs import Job, wait_for
from core.models import catalogue, library, names
from core.models.library import LocalModel
from core.models.model_file import Family, ModelFile
from core.models.names import HubPath


def describe(model: str) -> Job[ModelFile]:
    if known := library.describe(model):
        return known
    from core.models import hub, remote

    with hub.Hub() as client:
        return (yield from remote.inspect(client, _on_the_hub(model))).file


def describe_family(source: str) -> Job[Family]:
    """A catalogue family, a whole repository, or one file anywhere."""
    is_a_path = re.search(r"[/\\]|\.gguf$", source, re.IGNORECASE) or names.existing_file(source)
    if not is_a_path and source not in names.STARTERS:
        return library.family(source)
    location = None if source in names.STARTERS else names.locate(source, repository_allowed=True)
    if isinstance(location, HubPath) and not location.file:
        from core.models import hub, remote

        with hub.Hub() as client:
            return (yield from remote.inspect_repository(client, location))
    file = yield from describe(source)
    return Family(file.family, (file,))


def fetch(model: str, approve: Callable[[ModelFile], str | None]) -> Job[tuple[ModelFile, LocalModel]]:
    """Make sure that a model is on disk.

    `approve` sees the real header before anything large is downloaded. It raises to stop,
    or returns the projector to fetch with the model.
    """
    file = library.describe(model)
    has_weights = library.on_disk(model, None) is not None
    if file and has_weights and (local := library.on_disk(model, approve(file))):
        return file, local
    from core.models import hub, remote, transfer
    from core.models.starter import install

    with hub.Hub() as client:
        wanted = {}
        if model in names.STARTERS:
            yield from install.install(client, model)
            file = library.describe(model)
        elif not has_weights:
            found = yield from remote.inspect(client, _on_the_hub(model))
            file, wanted = found.file, dict(zip(library.weight_paths(model), found.shards, strict=True))
        assert file
        projector = approve(file)
        projector_path = library.projector_path(projector) if projector else None
        if projector and projector_path and not projector_path.is_file():
            # First, so that weights on disk mean a download that is complete.
            wanted = {projector_path: (yield from wait_for(lambda: client.resolve(_on_the_hub(projector)))), **wanted}
        yield from transfer.download(client, wanted, f"Downloading {file.title}")
    return file, LocalModel(library.weight_paths(model), projector_path)


def discard_unfinished(model: str) -> None:
    """Delete what a download has fetched, unless it is complete. A projector that other files use stays."""
    from core.models import transfer
    from core.models.starter import install

    if model in names.STARTERS:
        fetched = install.source_paths(model)
    elif isinstance(names.locate(model), Path):
        return
    else:
        fetched = list(library.weight_paths(model))
        if (file := library.describe(model)) and file.projector:
            projector = library.projector_path(file.projector.model)
            transfer.discard(projector)
            fetched += [] if _is_in_use(projector, file, fetched) else [projector]
    is_complete = library.on_disk(model, None) is not None
    for path in fetched:
        transfer.discard(path)
        if not is_complete:
            path.unlink(missing_ok=True)


def _is_in_use(projector: Path, file: ModelFile, own_weights: list[Path]) -> bool:
    relatives = (other for other in catalogue.models() if catalogue.family_of(other) == file.family)
    neighbours = (path for path in projector.parent.rglob("*.gguf") if not names.is_projector(path.name))
    return any(library.on_disk(other, None) for other in relatives) or any(
        path not in own_weights for path in neighbours
    )


def _on_the_hub(model: str) -> HubPath:
    location = names.locate(model)
    if isinstance(location, Path):
        raise RidgelineError(f"{location.name} could not be read.")
    return location
