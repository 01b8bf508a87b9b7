"""Files as attachments, told apart by their content and not their names."""

import re
from io import BytesIO
from pathlib import Path
from typing import BinaryIO

from core.chat import pdf, text_files
from core.chat.message import Attachment
from core.errors import RidgelineError
from core.jobs import Job, wait_for
from core.units import file_size_text

MAX_FILE_BYTES = 500_000_000
MAX_TEXT_BYTES = 10_000_000
MAX_ATTACHMENTS = 50
_IMAGE = re.compile(rb"\x89PNG|\xff\xd8\xff|GIF8[79]a|RIFF....WEBP|BM....\0\0\0\0", re.DOTALL)
_IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".webp", ".gif", ".bmp")


def read_file(path: Path, *, sees_images: bool, pdf_as_images: bool = False) -> Job[Attachment]:
    head = yield from wait_for(lambda: _head_of(path))
    if head.lstrip(b"\xef\xbb\xbf \r\n").startswith(b"%PDF-") or (is_pdf(path) and not _IMAGE.match(head)):
        if pdf_as_images:
            require_vision(path.name, sees_images)
        pages: pdf.Pages = "pictures" if pdf_as_images else "scans as pictures" if sees_images else "text"
        return (yield from pdf.read_pdf(path, pages))

    def read() -> Attachment:
        with path.open("rb") as file:
            if _IMAGE.match(head) or path.suffix.lower() in _IMAGE_SUFFIXES:
                return _image(file, path.name, sees_images)
            return from_text_bytes(file.read(MAX_TEXT_BYTES + 1), path.name)

    return (yield from wait_for(read))


def from_image_bytes(raw: bytes, name: str, *, sees_images: bool) -> Attachment:
    return _image(BytesIO(raw), name, sees_images)


def from_text_bytes(raw: bytes, name: str) -> Attachment:
    decoded = text_files.decode(raw[:MAX_TEXT_BYTES])
    if not decoded:
        raise RidgelineError(
            f"{name} is not text, a PDF, or a PNG, JPEG, WebP, GIF or BMP image. Save it as one of those."
        )
    if len(raw) > MAX_TEXT_BYTES:
        raise RidgelineError(f"{name} is over the limit of {file_size_text(MAX_TEXT_BYTES)} for text. Attach a part.")
    text, encoding = decoded
    if not text.strip():
        raise RidgelineError(f"{name} is empty.")
    return Attachment(name, text, note="" if encoding == "utf-8" else f"read as {encoding}")


def is_pdf(path: Path) -> bool:
    return path.suffix.lower() == ".pdf"


def require_room(count: int) -> None:
    if count > MAX_ATTACHMENTS:
        raise RidgelineError(f"A message takes up to {MAX_ATTACHMENTS} attachments.")


def require_vision(name: str, sees_images: bool) -> None:
    if not sees_images:
        raise RidgelineError(f"This model cannot see images, such as {name}. Load one with vision.")


def _image(file: BinaryIO, name: str, sees_images: bool) -> Attachment:
    from core.chat.images import read_picture  # Pillow is not needed at launch.

    require_vision(name, sees_images)
    return Attachment(name, pictures=(read_picture(file, name),))


def _head_of(path: Path) -> bytes:
    if path.is_dir():
        raise RidgelineError(f"{path.name} is a folder. Attach the files in it.")
    if not path.is_file():
        raise RidgelineError(f"There is no file {str(path)!r}.")
    if (size_bytes := path.stat().st_size) > MAX_FILE_BYTES:
        raise RidgelineError(
            f"{path.name} is {file_size_text(size_bytes)}, and the limit is {file_size_text(MAX_FILE_BYTES)}."
        )
    with path.open("rb") as file:
        return file.read(1024)
