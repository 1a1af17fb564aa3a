"""Tests the real detection libraries. Requires the `vision` and `yolo` extras."""

from importlib.util import find_spec
from pathlib import Path

import pytest

from graphs.core.models import ModelError

pytestmark = [
    pytest.mark.optional_dependency("transformers", "ultralytics"),
    pytest.mark.filterwarnings("default"),
    # The first test imports PyTorch and downloads the DETR weights.
    pytest.mark.timeout(600),
]


@pytest.fixture
def street_image(monkeypatch, tmp_path):
    """The JPEG of a bus and pedestrians that is bundled with Ultralytics."""
    monkeypatch.setenv("YOLO_CONFIG_DIR", str(tmp_path))
    return (Path(find_spec("ultralytics").origin).parent / "assets/bus.jpg").read_bytes()


async def test_detr_verifies_claims_about_street_image(images, street_image):
    detection_set = await images.detect_objects(street_image)
    for claim in ("1 bus", "bus at [0, 0.2, 1, 0.7]", "at least 3 people", "no giraffe"):
        assert detection_set.verify_citation(claim)["verified"], claim
    assert len(detection_set.labels) == 80
    assert not detection_set.verify_citation("no door")["verified"]


@pytest.mark.parametrize("model", [{}, {"backend": "ultralytics", "model": "yolo26n.yaml"}])
@pytest.mark.parametrize("size", [(1, 1), (3, 3), (200, 1), (20, 4000)])
async def test_extreme_image_sizes_are_accepted(images, street_image, model, size):
    (image_detections,) = (
        await images.detect_objects(images.encode_image(images.draw_image(size)), **model)
    ).images
    assert (image_detections.width, image_detections.height) == size


async def test_untrained_yolo26_detects_offline(images, street_image):
    # Untrained weights score everything near zero.
    detection_set = await images.detect_objects(
        street_image, backend="ultralytics", model="yolo26n.yaml", threshold=1e-6
    )
    assert len(detection_set.labels) == 80
    assert all(0 < detection.box.area <= 1 for detection in detection_set.images[0].detections)
    assert detection_set.images[0].detections

    from ultralytics import utils

    assert not utils.ONLINE
    assert not utils.AUTOINSTALL
    with pytest.raises(ModelError) as exception_info:
        await images.detect_objects(b"not an image", backend="ultralytics", model="yolo26n.yaml")
    assert exception_info.value.status == 400


async def test_yolo_checkpoint_is_loaded_from_cache_directory(
    images, street_image, monkeypatch, tmp_path
):
    await images.detect_objects(street_image, backend="ultralytics", model="yolo26n.yaml")
    from ultralytics import YOLO

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    (model_directory := tmp_path / "debate-proxy/models").mkdir(parents=True)
    YOLO("yolo26n.yaml").save(model_directory / "yolo26n.pt")
    detection_set = await images.detect_objects(street_image, backend="ultralytics")
    assert (detection_set.images[0].width, detection_set.images[0].height) == (810, 1080)


async def test_classification_model_is_rejected(images, street_image):
    with pytest.raises(ModelError, match="could not be loaded"):
        await images.detect_objects(street_image, backend="ultralytics", model="yolo26n-cls.yaml")
