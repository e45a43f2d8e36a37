"""Image files as squares of RGB pixels."""

import base64
import io
import os
from typing import IO, Literal, NamedTuple

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from ..errors import UserError
from .compression import chunks_of
from .paths import reading

MAX_PIXELS, MAX_BYTES = 2**26, 2**28
# Pillow knows more, but opens some of those by running another program.
_FORMATS = "JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "PPM"

Box = tuple[float, float, float, float]
"""Left, top, right and bottom, as fractions of the sides."""


class Resizing(NamedTuple):
    """How an image becomes a square."""

    resample: Literal["bilinear", "bicubic"] = "bicubic"
    crop: float | None = None
    """Keep a central square with this fraction of the shorter side. By default the whole image is stretched."""


STRETCH = Resizing()


def as_bytes(image: object) -> bytes:
    """An image file's bytes, from a path, bytes, a Pillow image or an array of pixels."""
    if isinstance(image, bytes):
        return image
    if isinstance(image, str | os.PathLike):
        with reading(image) as place, place.open("rb") as stored:
            return read_image(stored)
    if isinstance(image, np.ndarray) and image.dtype == np.uint8 and image.shape[2:] in ((), (1,), (3,), (4,)):
        image = Image.fromarray(image[..., 0] if image.shape[2:] == (1,) else image)
    if not isinstance(image, Image.Image):
        raise UserError(f"an image must be a path, bytes, a Pillow image or a uint8 array, not {image!r:.40}")
    _upright_rgb(image).save(file := io.BytesIO(), "PPM")
    return file.getvalue()


def read_image(file: IO[bytes]) -> bytes:
    """Read the file, stopping once it is over the size limit, which `decode` then reports."""
    content = bytearray()
    for chunk in chunks_of(file):
        content += chunk
        if len(content) > MAX_BYTES:
            break
    return bytes(content)


def decode(content: bytes, size: int, box: Box = (0, 0, 1, 1), resizing: Resizing = STRETCH) -> np.ndarray:
    """The part `box` of what `resizing` keeps of an image, at `size` pixels a side."""
    if len(content) > MAX_BYTES:
        raise UserError(f"over the limit of {MAX_BYTES:,} bytes")
    try:
        image: Image.Image = Image.open(io.BytesIO(content), formats=_FORMATS)
        # A JPEG can be decoded at a fraction of its size, in a fraction of the time.
        image.draft(None, (2 * size, 2 * size))
        if image.width * image.height > MAX_PIXELS:
            raise Image.DecompressionBombError
        image = _upright_rgb(image)
    except Image.DecompressionBombError:
        raise UserError(f"over the limit of {MAX_PIXELS:,} pixels") from None
    except UnidentifiedImageError:
        raise UserError(f"not a {', '.join(_FORMATS[:-2])} or {_FORMATS[-2]} image") from None
    except Exception as error:  # Each decoder has error types of its own.
        raise UserError(f"damaged: {error}") from None
    corners = np.array(box, float)
    if resizing.crop:
        # As if the whole image were resized first, to whole pixels, which is how the encoders were trained.
        resized = np.tile(np.array(image.size) * round(size / resizing.crop) // min(image.size), 2)
        corners = ((resized - size) // 2 + corners * size) / resized
    left, top, right, bottom = corners * (image.size * 2)
    return np.asarray(
        image.resize((size, size), Image.Resampling[resizing.resample.upper()], (left, top, right, bottom))
    )


def as_base64(image: Image.Image | np.ndarray) -> str:
    """A JPEG of a Pillow image or an array, as text."""
    Image.fromarray(np.asarray(image)).save(file := io.BytesIO(), "JPEG", quality=90)
    return base64.b64encode(file.getvalue()).decode()


def random_box(random: np.random.Generator) -> Box:
    """A crop that keeps at least 85% of each side. There is no flip, which would swap a caption's left and right."""
    (width, height), (across, down) = random.uniform(0.85, 1, 2), random.uniform(size=2)
    left, top = across * (1 - width), down * (1 - height)
    return left, top, left + width, top + height


def _upright_rgb(image: Image.Image) -> Image.Image:
    """Rotate the image by its EXIF tag, and put a white background behind any transparency."""
    image = ImageOps.exif_transpose(image) or image
    if image.mode.startswith("I"):  # Converting 16-bit grey would clip it.
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")
