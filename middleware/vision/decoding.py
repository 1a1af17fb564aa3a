"""Decode untrusted bytes to an RGB image of bounded size, with EXIF orientation applied."""

import struct
from io import BytesIO

from PIL import ExifTags, Image

from middleware.vision.fetching import build_image_error

# The formats that OpenAI's API accepts. Some other Pillow decoders run external programs.
_SUPPORTED_FORMATS = ("JPEG", "PNG", "WEBP", "GIF")
# The largest input size of the supported detectors.
_MAX_SIDE_PIXELS = 1333
# Detectors resize their input, which would reduce a narrower image's short side to 0 pixels.
_MAX_ASPECT_RATIO = 200
# Keyed by EXIF orientation. `exif_transpose` rewrites all tags, and fails on a malformed one.
_ORIENTATION_TRANSPOSES = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_AXIS_SWAPPING_ORIENTATIONS = (5, 6, 7, 8)


def decode_image(data: bytes, max_pixels: int) -> tuple[Image.Image, tuple[int, int]]:
    """Return the first frame, downscaled if large, and its original size after rotation."""
    too_large_error = build_image_error(
        f"An image is over the limit of {max_pixels:,} pixels.", "image_too_large"
    )
    try:
        with Image.open(BytesIO(data), formats=_SUPPORTED_FORMATS) as image:
            width, height = image.size
            if width * height > max_pixels:
                raise too_large_error
            if max(width, height) > _MAX_ASPECT_RATIO * min(width, height):
                raise build_image_error(
                    f"An image is over {_MAX_ASPECT_RATIO} times as long as it is wide."
                )
            # Lets the JPEG decoder downscale while decoding.
            image.draft("RGB", (_MAX_SIDE_PIXELS, _MAX_SIDE_PIXELS))
            thumbnail = _build_rgb_thumbnail(image)
            orientation = image.getexif().get(ExifTags.Base.Orientation)
    except (Image.DecompressionBombError, Image.DecompressionBombWarning):
        raise too_large_error from None
    except (OSError, ValueError, SyntaxError, IndexError, struct.error):
        raise build_image_error(
            "An image is corrupt, or is not a JPEG, PNG, WebP or GIF."
        ) from None
    oriented_image = (
        thumbnail.transpose(_ORIENTATION_TRANSPOSES[orientation])
        if orientation in _ORIENTATION_TRANSPOSES
        else thumbnail
    )
    size = (height, width) if orientation in _AXIS_SWAPPING_ORIENTATIONS else (width, height)
    return oriented_image, size


def _build_rgb_thumbnail(image: Image.Image) -> Image.Image:
    if image.mode == "I;16":
        # Conversion would clip 16-bit gray values to white.
        image = image.point(lambda value: value / 257)
    # Composite on white: the color of a transparent pixel is invisible and must not be detected.
    image = image.convert("RGBA" if image.has_transparency_data else "RGB")
    image.thumbnail((_MAX_SIDE_PIXELS, _MAX_SIDE_PIXELS))
    if image.mode == "RGB":
        return image
    return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image).convert("RGB")
