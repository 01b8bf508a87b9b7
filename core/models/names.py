"""MODEL strings, and what a file's name tells."""

import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from urllib.parse import quote, unquote, urlsplit

from core.errors import RidgelineError

STARTER, STARTER_VISION = "starter", "starter-vision"
STARTERS = {STARTER: "HuggingFaceTB/SmolLM2-135M-Instruct", STARTER_VISION: "HuggingFaceTB/SmolVLM-256M-Instruct"}
MAIN = "main"
_SHARD = re.compile(r"-(\d{5})-of-(00\d{3})(?=\.gguf$)")
_UNSAFE = re.compile(r'^$|[. ]$|[\\:<>"|?*\x00-\x1f]|^(con|prn|aux|nul|com\d|lpt\d) *(\.|$)', re.IGNORECASE)
"""In a part of a path: what leaves the folder, or what Windows takes for a device or cannot store."""
_QUANT = re.compile(r"(?:UD-)?(?:I?Q\d(?:_[A-Z0-9]+)*|MXFP4(?:_MOE)?|BF16|F16|F32)(?![A-Z0-9])", re.IGNORECASE)
_REPOSITORY = re.compile(r"\w[\w.-]*/\w[\w.-]*", re.ASCII)


@dataclass(frozen=True)
class HubPath:
    repository: str
    file: str = ""
    revision: str = MAIN

    def __post_init__(self) -> None:
        # The name becomes a path under the models folder, and may come from a server.
        parts = self.file.split("/") if self.file else []
        if not _REPOSITORY.fullmatch(self.repository) or any(map(_UNSAFE.search, parts)):
            raise RidgelineError(f"{str(self)!r} is not a usable name for a file on Hugging Face.")

    def __str__(self) -> str:
        return f"{self.repository}/{self.file}".rstrip("/")

    @property
    def model(self) -> str:
        """As a MODEL string. Only an address can name a revision."""
        if self.revision == MAIN:
            return str(self)
        return f"hf.co/{self.repository}/blob/{quote(self.revision, safe='')}/{quote(self.file)}"

    def sibling(self, file: str) -> "HubPath":
        return replace(self, file=file)


def existing_file(text: str) -> Path | None:
    with suppress(OSError, RuntimeError):  # A name too long for a path, or ~ before no known user.
        path = Path(text) if Path(text).is_file() else Path(text).expanduser()
        return path.absolute() if path.is_file() else None
    return None


def locate(model: str, *, repository_allowed: bool = False) -> Path | HubPath:
    """What a MODEL string other than a starter's points at. A file on disk wins."""
    text = model.strip().strip('"')
    if path := existing_file(text):
        return path
    is_address = re.match(r"https?://|(www\.)?(huggingface\.co|hf\.co)/", text)
    parts, revision = text.rstrip("/").split("/"), MAIN
    if is_address:
        parts = list(map(unquote, urlsplit(text if "://" in text else f"//{text}").path.strip("/").split("/")))
        if len(parts) > 3 and parts[2] in ("blob", "resolve", "tree"):
            parts, revision = parts[:2] + parts[4:], parts[3]
    repository, file = "/".join(parts[:2]), "/".join(parts[2:])
    if _REPOSITORY.fullmatch(repository) and not Path(repository, file).is_dir():
        if file.lower().endswith(".gguf"):
            return HubPath(repository, file, revision)
        if repository_allowed and not repository.lower().endswith(".gguf"):
            return HubPath(repository, "", revision)
    forms = (
        "a Hugging Face repository or address"
        if repository_allowed
        else "owner/repo/file.gguf, starter or starter-vision"
    )
    raise RidgelineError(f"There is no file {text!r}. Give the path of a .gguf file, or {forms}.")


def shards_of(file: str) -> list[str]:
    """Every file of a split model, given any one of them."""
    if not (shard := _SHARD.search(file)):
        return [file]
    return [_SHARD.sub(f"-{number:05}-of-{shard[2]}", file) for number in range(1, max(int(shard[2]), 1) + 1)]


def stem_of(file: str) -> str:
    return PurePosixPath(_SHARD.sub("", file.replace("\\", "/"))).stem


def is_projector(file: str) -> bool:
    return "mmproj" in stem_of(file).lower() and file.lower().endswith(".gguf")


def is_model(file: str) -> bool:
    """A single file, or any part of a split one."""
    return file.lower().endswith(".gguf") and not is_projector(file)


def is_quant(name: str) -> bool:
    return bool(_QUANT.fullmatch(name))


def may_pair(projector: str, model: str) -> bool:
    """Whether a file is a projector whose name is the model's, or names none."""
    own, other = (re.sub(r" ?\(\d+\)$", "", base_name(file)).strip("-_. ").lower() for file in (projector, model))
    return is_projector(projector) and other.startswith(own)


def best_projector(files: Iterable[str]) -> str | None:
    """F16 runs everywhere, and F32 is twice the size for nothing."""
    order = ["F16", "BF16", "Q8_0"]

    def rank(file: str) -> tuple[int, int]:
        quant = quant_label(file).upper()
        return order.index(quant) if quant in order else len(order), len(file)

    return min(filter(is_projector, files), key=rank, default=None)


def quant_label(file: str) -> str:
    stem = stem_of(file)
    if bits := re.search(r"(\d+\.\d+)bpw", stem):
        # These files mix types, so the type in their name is only a label.
        return f"{bits[1]} bpw"
    return [stem, *_QUANT.findall(stem)][-1]


def nominal_bits(file: str) -> float | None:
    digits = re.fullmatch(r"(\d+\.\d+) bpw|(?:UD-)?(?:I?Q|MXFP|B?F)(\d+).*", quant_label(file), re.IGNORECASE)
    return float(digits[1] or digits[2]) if digits else None


def base_name(file: str) -> str:
    """The model's name without its quantization or the word mmproj."""
    return re.sub(r"mmproj|\bmodel\b|\d+\.\d+bpw", "", _QUANT.sub("", stem_of(file)), flags=re.IGNORECASE).strip("-_. ")
