import base64
import threading
from io import BytesIO

import pytest
from PIL import Image

from graphs.evidence.detections import Detection
from graphs.evidence.geometry import Box
from middleware.settings.detector import DetectorSettings
from middleware.vision import backends, detector


class RedPixelModel:
    """A fake detection model that returns the bounding box of an image's red pixels."""

    labels = ("Red Thing", "dog")

    def __init__(self):
        self.load_count, self.threads = 0, []

    def load_model(self, name):
        self.load_count += 1
        return self

    def detect_objects(self, image, min_score):
        assert image.mode == "RGB"
        self.threads.append(threading.current_thread())
        if bounds := image.getchannel("G").point(lambda green: green < 64).getbbox():
            fractions = (edge / side for edge, side in zip(bounds, image.size * 2, strict=True))
            yield Detection("Red Thing", 0.99, Box(*fractions))


class ImageFactory:
    @staticmethod
    def draw_image(size=(200, 100), mode="RGB"):
        """Return a white image with a red top-left quadrant."""
        image = Image.new("RGB", size, "white")
        image.paste("red", (0, 0, size[0] // 2, size[1] // 2))
        return image.convert(mode)

    def encode_image(self, image=None, image_format="PNG", **options):
        (image or self.draw_image()).save(file := BytesIO(), image_format, **options)
        return file.getvalue()

    @staticmethod
    def build_request(*images):
        def to_url(image):
            if isinstance(image, bytes):
                return f"data:image/png;base64,{base64.b64encode(image).decode()}"
            return image

        parts = [{"type": "image_url", "image_url": {"url": to_url(image)}} for image in images]
        question = {"type": "text", "text": "What is there?"}
        return {"messages": [{"role": "user", "content": [question, *parts]}]}

    async def detect_objects(self, *images, **settings):
        return await detector.create_detector(DetectorSettings(**settings)).detect(
            self.build_request(*images)
        )


@pytest.fixture
def images():
    detector._get_worker.cache_clear()
    return ImageFactory()


@pytest.fixture
def detection_model(monkeypatch):
    model = RedPixelModel()
    monkeypatch.setitem(backends.MODEL_FACTORIES, "huggingface", model.load_model)
    return model
