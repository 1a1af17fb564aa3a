"""Adapters for detection libraries. Each imports its library in its constructor."""

import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from graphs.evidence.detections import Detection
from graphs.evidence.geometry import Box
from middleware.settings.detector import DetectorBackendName

if TYPE_CHECKING:
    from PIL.Image import Image

# COCO models list these classes ("hat", "door") without training data, so "no hat" would verify.
_UNLABELED_COCO_CLASS_IDS = (0, 12, 26, 29, 30, 45, 66, 68, 69, 71, 83, 91)


class DetectionModel(Protocol):
    labels: tuple[str, ...]

    def detect_objects(self, image: "Image", min_score: float) -> Iterable[Detection]:
        """Return the objects in the RGB `image` that reach `min_score`, with raw labels."""


class HuggingFaceModel:
    def __init__(self, name: str) -> None:
        from transformers import AutoImageProcessor, AutoModelForObjectDetection

        self._processor = AutoImageProcessor.from_pretrained(name, trust_remote_code=False)
        self._model = AutoModelForObjectDetection.from_pretrained(name, trust_remote_code=False)
        self._labels_by_id = self._model.config.id2label
        is_coco = (
            self._labels_by_id.get(90) == "toothbrush" and self._labels_by_id.get(1) == "person"
        )
        excluded_ids = _UNLABELED_COCO_CLASS_IDS if is_coco else ()
        self.labels = tuple(
            label for class_id, label in self._labels_by_id.items() if class_id not in excluded_ids
        )

    def detect_objects(self, image: "Image", min_score: float) -> Iterable[Detection]:
        import torch

        with torch.inference_mode():
            outputs = self._model(**self._processor(images=image, return_tensors="pt"))
        # A 1x1 target size gives box coordinates as fractions of the image.
        (result,) = self._processor.post_process_object_detection(
            outputs, threshold=min_score, target_sizes=[(1, 1)]
        )
        columns = (result[column].tolist() for column in ("labels", "scores", "boxes"))
        for label, score, box in zip(*columns, strict=True):
            yield Detection(self._labels_by_id[label], score, Box(*box))


class UltralyticsModel:
    def __init__(self, name: str) -> None:
        # Read at import time. They disable the library's analytics and automatic pip installs.
        os.environ.update(YOLO_OFFLINE="true", YOLO_AUTOINSTALL="false", YOLO_VERBOSE="false")
        from PIL import Image

        original_open = Image.open
        from ultralytics import YOLO

        # The import patches `Image.open` to require a HEIF plugin for any unreadable image.
        Image.open = original_open
        self._model = YOLO(_resolve_weights_path(name))
        if self._model.task not in ("detect", "segment", "pose"):
            raise ValueError(f"a model for the task {self._model.task!r} has no axis-aligned boxes")
        self.labels = tuple(self._model.names.values())

    def detect_objects(self, image: "Image", min_score: float) -> Iterable[Detection]:
        (result,) = self._model.predict(image, conf=min_score, save=False, verbose=False)
        columns = (result.boxes.cls, result.boxes.conf, result.boxes.xyxyn)
        for label, score, box in zip(*(column.tolist() for column in columns), strict=True):
            yield Detection(result.names[int(label)], score, Box(*box))


def _resolve_weights_path(name: str) -> str:
    """Map a bare file name to the cache, or Ultralytics downloads to the working directory."""
    if Path(name).name != name or not name.endswith(".pt") or Path(name).exists():
        return name
    cache_directory = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return str(cache_directory / "debate-proxy" / "models" / name)


MODEL_FACTORIES: dict[DetectorBackendName, Callable[[str], DetectionModel]] = {
    "huggingface": HuggingFaceModel,
    "ultralytics": UltralyticsModel,
}
REQUIRED_EXTRAS: dict[DetectorBackendName, str] = {"huggingface": "vision", "ultralytics": "yolo"}
