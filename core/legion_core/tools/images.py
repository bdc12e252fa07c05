"""Images as every provider takes them."""

import base64
import io
from typing import BinaryIO

from legion_core.protocol.errors import Refusal
from legion_core.protocol.messages import Image

MAX_IMAGE = 3_900_000  # 5 MiB in base64, the most that every provider takes
LONGEST_EDGE = 2000  # pixels: the strictest of the providers' limits
MOST_PIXELS = 80_000_000


def fitted(file: BinaryIO) -> tuple[Image, str]:
    """Upright, scaled to fit, and without its metadata, which may say where it was taken. Also its size."""
    from PIL import Image as Pictures
    from PIL import ImageOps

    try:
        opened = Pictures.open(file, formats=("PNG", "JPEG", "GIF", "WEBP", "BMP", "TIFF"))
        if opened.width * opened.height > MOST_PIXELS:
            raise Pictures.DecompressionBombError
        picture = ImageOps.exif_transpose(opened)
        if picture.mode.startswith("I"):  # 16 bits of grey, which a plain conversion would turn white
            picture = picture.point(lambda level: level / 256)
        picture = picture.convert("RGBA" if picture.has_transparency_data else "RGB")
    except Pictures.DecompressionBombError:
        raise Refusal("TOO_LARGE", f"It has over {MOST_PIXELS // 1_000_000} million pixels.") from None
    except (OSError, ValueError, SyntaxError):
        raise Refusal("INVALID_PARAMS", "It is damaged, or no image.") from None
    picture.thumbnail((LONGEST_EDGE, LONGEST_EDGE))
    picture.info.clear()
    kind = "jpeg" if opened.format in ("JPEG", "MPO") else "png"
    data = io.BytesIO()
    picture.save(data, kind, quality=90)
    if data.tell() > MAX_IMAGE // 2:  # so that several fit in one request
        kind = "jpeg"
        data = io.BytesIO()
        white = Pictures.new("RGBA", picture.size, "white")
        Pictures.alpha_composite(white, picture.convert("RGBA")).convert("RGB").save(data, kind, quality=80)
    return Image(base64.b64encode(data.getvalue()).decode(), f"image/{kind}"), f"{picture.width}×{picture.height}"
