"""An endpoint's `detector` settings, which a request cannot override."""

import re
from typing import Literal

from pydantic import Field, field_validator

from graphs.core.model_spec import SettingsModel
from graphs.runtime.settings import Count

DetectorBackendName = Literal["huggingface", "ultralytics"]

_DETR_MODEL = "facebook/detr-resnet-50"
_DEFAULT_MODELS = {"huggingface": _DETR_MODEL, "ultralytics": "yolo26n.pt"}
# Scores are not comparable between models.
_DEFAULT_THRESHOLDS = {"huggingface": 0.9, "ultralytics": 0.5}
# At 0.9, a quarter of the boxes that DETR would verify are not in COCO's labels.
_DETR_THRESHOLD = 0.98
_HOST_PATTERN = re.compile(
    r"(?:(?:\*\.)?[\w-]+(?:\.[\w-]+)*|\[[0-9a-f:]+\])(?::\d{1,5})?", re.ASCII
)


class DetectorSettings(SettingsModel):
    backend: DetectorBackendName = "huggingface"
    # A model name on the backend's hub, or a local path.
    model: str | None = Field(None, min_length=1)
    # The minimum score for a detection to verify a claim.
    threshold: float | None = Field(None, gt=0, lt=1)
    # Hosts that image URLs may name: `cdn.example.com`, `*.example.com` or `store:9000`.
    image_hosts: tuple[str, ...] = ()
    max_images: Count = 8
    max_image_bytes: Count = 20 * 2**20
    max_image_pixels: Count = Field(50_000_000, le=80_000_000)
    fetch_seconds: float = Field(10, gt=0)

    @field_validator("image_hosts")
    @classmethod
    def _validate_image_hosts(cls, hosts: tuple[str, ...]) -> tuple[str, ...]:
        for host in hosts:
            if not _HOST_PATTERN.fullmatch(host.lower()):
                raise ValueError(
                    f"{host!r} is not a host such as cdn.example.com, *.example.com or store:9000"
                )
        return tuple(host.lower() for host in hosts)

    @property
    def model_name(self) -> str:
        return self.model or _DEFAULT_MODELS[self.backend]

    @property
    def min_score(self) -> float:
        default = (
            _DETR_THRESHOLD if self.model_name == _DETR_MODEL else _DEFAULT_THRESHOLDS[self.backend]
        )
        return self.threshold or default
