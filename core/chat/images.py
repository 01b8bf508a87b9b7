"""Image files as people save them, turned into pixels for the projector."""

import warnings
from pathlib import Path

from PIL import Image as Pillow
from PIL import ImageOps

from core.engine.protocol import Image
from core.errors import RidgelineError

FORMATS = ("PNG", "JPEG", "WEBP", "GIF", "BMP")
MAX_PIXELS = 120_000_000
LONGEST_SIDE = 1472
"""Larger images are scaled down: memory plans budget the projector for this size."""


def read_image(path: Path) -> Image:
    too_large = RidgelineError(f"{path.name} has over {MAX_PIXELS // 10**6} megapixels. Scale it down first.")
    with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
        try:
            opened = Pillow.open(file, formats=FORMATS)
            if opened.width * opened.height > MAX_PIXELS:
                raise too_large
            picture = ImageOps.exif_transpose(opened)
            if picture.mode.startswith("I"):  # 16-bit grey, which a plain conversion would clip to white.
                picture = picture.convert("I").point(lambda level: level / 256)
            picture = picture.convert("RGBA")
        except Pillow.DecompressionBombError:
            raise too_large from None
        except (OSError, ValueError, SyntaxError):
            raise RidgelineError(f"{path.name} is not a whole PNG, JPEG, WebP, GIF or BMP image.") from None
    picture.thumbnail((LONGEST_SIDE, LONGEST_SIDE))
    on_white = Pillow.alpha_composite(Pillow.new("RGBA", picture.size, "white"), picture).convert("RGB")
    return Image(on_white.width, on_white.height, on_white.tobytes())
