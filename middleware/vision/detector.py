"""Detect objects in a request's images. Each model is loaded once and runs in a thread."""

import asyncio
import hashlib
import logging
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache

from cachetools import LRUCache

from graphs.core.models import Json, ModelError
from graphs.evidence.detections import (
    LOW_CONFIDENCE_RATIO,
    Detection,
    DetectionSet,
    Detector,
    ImageDetections,
)
from middleware.settings.detector import DetectorBackendName, DetectorSettings
from middleware.vision.backends import MODEL_FACTORIES, REQUIRED_EXTRAS, DetectionModel
from middleware.vision.fetching import build_image_error, extract_image_urls, fetch_image

log = logging.getLogger("debate.vision")


def create_detector(settings: DetectorSettings) -> Detector:
    """Create a detector. Its model is loaded on the first image, and shared between detectors."""
    return _Detector(settings, _get_worker(settings.backend, settings.model_name))


class _DetectionWorker:
    """Runs one model on one thread, so at most one decoded image is in memory."""

    def __init__(self, backend: DetectorBackendName, model_name: str) -> None:
        self._backend, self._model_name = backend, model_name
        self._executor = ThreadPoolExecutor(1, thread_name_prefix="detector")
        self._detection_model: DetectionModel | None = None
        # Results are cached because a conversation resends its images on every turn.
        self._cache = LRUCache[tuple[bytes, float, int], ImageDetections](1024)
        self.labels: tuple[str, ...] = ()

    async def detect_image(self, data: bytes, settings: DetectorSettings) -> ImageDetections:
        return await asyncio.wrap_future(
            self._executor.submit(self._detect_with_cache, data, settings)
        )

    def _detect_with_cache(self, data: bytes, settings: DetectorSettings) -> ImageDetections:
        key = hashlib.sha256(data).digest(), settings.min_score, settings.max_image_pixels
        if key not in self._cache:
            try:
                self._cache[key] = self._run_detection(data, settings)
            except ImportError as error:
                log.error("The detector cannot import its libraries: %s", error)
                extra = REQUIRED_EXTRAS[self._backend]
                raise _build_unavailable_error(
                    f"The {self._backend} detector needs the `{extra}` extra. "
                    f'In the project directory, run: pip install ".[{extra}]"'
                ) from error
        return self._cache[key]

    def _run_detection(self, data: bytes, settings: DetectorSettings) -> ImageDetections:
        from middleware.vision.decoding import decode_image

        image, size = decode_image(data, settings.max_image_pixels)
        detections = (
            Detection(
                _normalize_label(detection.label),
                round(detection.score, 6),
                detection.box.clamp_and_round(),
            )
            for detection in self._load_model().detect_objects(
                image, settings.min_score * LOW_CONFIDENCE_RATIO
            )
        )
        valid_detections = (
            detection
            for detection in detections
            if detection.box.area and detection.label in self.labels
        )
        return ImageDetections.from_detections(*size, valid_detections, settings.min_score)

    def _load_model(self) -> DetectionModel:
        if self._detection_model is None:
            try:
                self._detection_model = MODEL_FACTORIES[self._backend](self._model_name)
            except (OSError, ValueError, RuntimeError, TypeError) as error:
                log.error("The detector cannot load %s: %s", self._model_name, error)
                raise _build_unavailable_error(
                    "This endpoint's detector model could not be loaded. See the proxy's log."
                ) from error
            self.labels = tuple(sorted(set(map(_normalize_label, self._detection_model.labels))))
        return self._detection_model


_get_worker = cache(_DetectionWorker)


@dataclass(frozen=True, slots=True)
class _Detector:
    settings: DetectorSettings
    worker: _DetectionWorker

    async def detect(self, request: Json) -> DetectionSet | None:
        urls = extract_image_urls(request)
        if not urls:
            return None
        if len(urls) > self.settings.max_images:
            raise build_image_error(
                f"The request has {len(urls)} images; the limit is {self.settings.max_images}.",
                "too_many_images",
            )
        image_detections = [
            await self.worker.detect_image(await fetch_image(url, self.settings), self.settings)
            for url in urls
        ]
        return DetectionSet(tuple(image_detections), self.worker.labels)


def _normalize_label(label: str) -> str:
    return " ".join(label.lower().split())


def _build_unavailable_error(message: str) -> ModelError:
    return ModelError(503, message, code="detector_unavailable")
