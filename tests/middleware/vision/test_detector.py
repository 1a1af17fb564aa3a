import asyncio
import random
import subprocess
import sys
import threading
from io import BytesIO

import pytest
from PIL import Image, ImageOps
from pydantic import ValidationError

from graphs.core.models import ModelError
from middleware.settings.detector import DetectorSettings
from middleware.vision import backends
from middleware.vision.decoding import decode_image
from middleware.vision.detector import create_detector

TOP_LEFT = pytest.approx((0, 0, 0.5, 0.5), abs=0.02)


def get_single_box(detection_set):
    (image,) = detection_set.images
    (detection,) = image.detections
    return tuple(detection.box)


async def get_error_status_and_code(detection_call):
    with pytest.raises(ModelError) as error_info:
        await detection_call
    return error_info.value.status, error_info.value.code


async def test_request_without_images_loads_no_model(images, detection_model):
    request = {"messages": [{"role": "user", "content": "Hi"}, {"role": "assistant"}]}
    assert await create_detector(DetectorSettings()).detect(request) is None
    assert await images.detect_objects() is None
    assert detection_model.load_count == 0


async def test_concurrent_requests_load_model_once_and_detect_once_in_thread(
    images, detection_model
):
    detection_sets = await asyncio.gather(
        *(images.detect_objects(images.encode_image()) for _ in range(5))
    )
    assert all(
        detection_set.verify_citation("1 red thing on the left")["verified"]
        for detection_set in detection_sets
    )
    assert detection_model.load_count == len(detection_model.threads) == 1
    assert detection_model.threads[0] is not threading.current_thread()


async def test_cached_result_respects_threshold_and_pixel_limit(images, detection_model):
    assert (await images.detect_objects(images.encode_image())).verify_citation("red thing")[
        "verified"
    ]
    assert not (
        await images.detect_objects(images.encode_image(), threshold=0.999)
    ).verify_citation("red thing")["verified"]
    assert (
        await get_error_status_and_code(
            images.detect_objects(images.encode_image(), max_image_pixels=100)
        )
    )[0] == 400


async def test_detections_preserve_image_order(images, detection_model):
    detection_set = await images.detect_objects(
        images.encode_image(Image.new("RGB", (9, 9), "white")), images.encode_image()
    )
    assert [len(image.detections) for image in detection_set.images] == [0, 1]


@pytest.mark.parametrize(
    ("image_format", "mode"),
    [
        ("JPEG", "RGB"),
        ("JPEG", "CMYK"),
        ("PNG", "RGBA"),
        ("PNG", "P"),
        ("WEBP", "RGB"),
        ("GIF", "P"),
    ],
)
async def test_supported_formats_yield_same_box(images, detection_model, image_format, mode):
    assert (
        get_single_box(
            await images.detect_objects(
                images.encode_image(images.draw_image(mode=mode), image_format)
            )
        )
        == TOP_LEFT
    )


async def test_exif_rotation_is_applied_before_detection(images, detection_model):
    exif = Image.Exif()
    exif[0x0112] = 6
    rotated_image = images.draw_image((3000, 4000)).rotate(90, expand=True)
    detection_set = await images.detect_objects(
        images.encode_image(rotated_image, "JPEG", exif=exif)
    )
    assert get_single_box(detection_set) == TOP_LEFT
    assert (detection_set.images[0].width, detection_set.images[0].height) == (3000, 4000)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation_matches_pillow_transpose(images, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    data = images.encode_image(exif=exif)
    expected = ImageOps.exif_transpose(Image.open(BytesIO(data)))
    image, size = decode_image(data, 10**6)
    assert (image.tobytes(), size) == (expected.tobytes(), expected.size)


async def test_transparent_pixels_yield_no_detections(images, detection_model):
    transparent_image = images.draw_image()
    transparent_image.putalpha(0)
    assert (await images.detect_objects(images.encode_image(transparent_image))).images[
        0
    ].detections == ()


def test_sixteen_bit_grayscale_is_scaled_to_eight_bits(images):
    image, _ = decode_image(images.encode_image(Image.new("I;16", (4, 4), 100 * 257)), 100)
    assert image.getpixel((0, 0)) == (100, 100, 100)


@pytest.mark.parametrize("side", [8000, 10_000, 20_000])
async def test_image_over_pixel_limit_is_rejected_before_decoding(images, detection_model, side):
    header = images.encode_image(image_format="JPEG").replace(
        b"\x08\0\x64\0\xc8", b"\x08" + side.to_bytes(2) * 2
    )
    assert await get_error_status_and_code(images.detect_objects(header)) == (
        400,
        "image_too_large",
    )
    assert detection_model.load_count == 0


async def test_image_count_and_byte_limits_are_enforced(images, detection_model):
    png = images.encode_image()
    assert await images.detect_objects(png, png, max_images=2, max_image_bytes=len(png))
    assert await get_error_status_and_code(images.detect_objects(png, png, max_images=1)) == (
        400,
        "too_many_images",
    )
    oversized_call = images.detect_objects(png, max_image_bytes=len(png) - 1)
    assert await get_error_status_and_code(oversized_call) == (400, "image_too_large")


async def test_invalid_image_or_url_is_rejected_with_400(images, detection_model):
    narrow_image = images.encode_image(Image.new("RGB", (5000, 1)))
    for data in (
        b"",
        b"<svg/>",
        images.encode_image()[:80],
        images.encode_image(image_format="TIFF"),
        narrow_image,
    ):
        assert await get_error_status_and_code(images.detect_objects(data)) == (
            400,
            "invalid_image",
        )
    for url in (None, 7, "data:image/png,abc", "data:image/png;base64,a", "data:;base64,猫"):
        assert await get_error_status_and_code(images.detect_objects(url)) == (
            400,
            "invalid_image_url",
        )


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("image_format", ["JPEG", "PNG", "WEBP", "GIF"])
def test_corrupt_file_decodes_or_raises_400(images, image_format):
    exif = Image.Exif()
    exif.update({0x0112: 6, 0x010F: "maker", 0x011A: 72.0})
    valid_data, rng = (
        images.encode_image(images.draw_image((16, 8)), image_format, exif=exif),
        random.Random(0),
    )
    for _ in range(500):
        data = bytearray(valid_data)
        data[rng.randrange(min(len(data), 160))] = rng.randrange(256)
        try:
            assert decode_image(bytes(data), 10_000)[0].mode == "RGB"
        except ModelError as error:
            assert error.status == 400


@pytest.mark.parametrize(
    ("backend", "library", "extra"),
    [("huggingface", "transformers", "vision"), ("ultralytics", "ultralytics", "yolo")],
)
async def test_missing_extra_is_named_in_error(images, monkeypatch, backend, library, extra):
    monkeypatch.setitem(sys.modules, library, None)
    with pytest.raises(ModelError, match=rf"pip install \"\.\[{extra}\]\""):
        await images.detect_objects(images.encode_image(), backend=backend)


async def test_failed_model_load_is_logged_and_retried(
    images, detection_model, monkeypatch, caplog
):
    def raise_load_error(name):
        raise OSError("/srv/private is missing")

    with monkeypatch.context() as patch, pytest.raises(ModelError) as error_info:
        patch.setitem(backends.MODEL_FACTORIES, "huggingface", raise_load_error)
        await images.detect_objects(images.encode_image())
    assert error_info.value.status == 503
    assert "/srv/private" in caplog.text
    assert "/srv/private" not in error_info.value.message
    assert get_single_box(await images.detect_objects(images.encode_image())) == TOP_LEFT


@pytest.mark.parametrize(
    "host", ["*", "https://cdn.example", "cdn.example/images", "*cdn.test", ""]
)
def test_image_hosts_rejects_non_host_values(host):
    with pytest.raises(ValidationError, match="is not a host"):
        DetectorSettings(image_hosts=[host])


def test_creating_detector_imports_no_ml_libraries():
    script = (
        "import sys; from middleware.vision.detector import *; create_detector(DetectorSettings());"
        "assert not {'PIL', 'torch', 'transformers', 'ultralytics'} & set(sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0
