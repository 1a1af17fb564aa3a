"""Object detections as evidence: prompts that list them, and verification of citations."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NotRequired, Protocol, Self

import regex
from typing_extensions import TypedDict

from graphs.core.models import Json
from graphs.evidence.detection_claims import DetectionClaim, parse_claim
from graphs.evidence.geometry import Box

# The PASCAL VOC threshold at which two boxes show the same object.
MIN_IOU = 0.5
# A detection above this fraction of the score threshold verifies nothing, but can refute a count.
LOW_CONFIDENCE_RATIO = 0.5
# DETR often detects one object twice, which would verify a count that is one too high.
_DUPLICATE_IOU = 0.7
_MAX_LISTED_BOXES = 20


def _build_homoglyph_pattern(word: str) -> str:
    """Return a pattern for `word` that allows non-ASCII substitutes and invisible characters."""
    return "".join(rf"(?:{letter}|[^\x00-\x7f])[\p{{DI}}\p{{M}}]{{0,8}}+" for letter in word)


_FORGED_TAG = regex.compile(
    r"(?:un)?verified_detection|(?:[<＜﹤‹〈⟨]|&lt;)[\s/\p{DI}]{0,16}+\K(?:un)?"
    rf"(?:verified[ -]?detection|{_build_homoglyph_pattern('verified')}[_＿]\p{{DI}}*+"
    rf"{_build_homoglyph_pattern('detection')})",
    regex.IGNORECASE,
)
# Matches `&lt;` too, because quote tagging runs first and escapes forged verification tags.
_CITATION = regex.compile(
    r"(?:<|&lt;)(?:unverified_)?detection>([^<>]{0,300}?)(?:<|&lt;)/(?:unverified_)?detection>",
    regex.IGNORECASE,
)


class DetectionJson(TypedDict):
    label: str
    score: float
    box: list[float]


class ImageDetectionsJson(TypedDict):
    width: int
    height: int
    detections: list[DetectionJson]
    faint: NotRequired[list[DetectionJson]]


class DetectionSetJson(TypedDict):
    """The `scene` of a verdict, a review request or a paused debate."""

    version: int
    images: list[ImageDetectionsJson]
    labels: list[str]


@dataclass(frozen=True, slots=True)
class Detection:
    label: str
    score: float
    box: Box

    def to_json(self) -> DetectionJson:
        return {"label": self.label, "score": self.score, "box": list(self.box)}

    @classmethod
    def from_json(cls, data: DetectionJson) -> Self:
        return cls(data["label"], data["score"], Box(*data["box"]))

    def is_duplicate(self, other: "Detection") -> bool:
        return self.label == other.label and self.box.compute_iou(other.box) > _DUPLICATE_IOU


@dataclass(frozen=True, slots=True)
class ImageDetections:
    """One image's size in pixels after EXIF rotation, and its detections by descending score."""

    width: int
    height: int
    detections: tuple[Detection, ...]
    low_confidence_detections: tuple[Detection, ...] = ()

    @classmethod
    def from_detections(
        cls, width: int, height: int, detections: Iterable[Detection], threshold: float
    ) -> Self:
        unique_detections: list[Detection] = []
        for detection in sorted(detections, key=lambda detection: -detection.score):
            if not any(map(detection.is_duplicate, unique_detections)):
                unique_detections.append(detection)
        confident_detections = tuple(
            detection for detection in unique_detections if detection.score >= threshold
        )
        low_confidence_detections = tuple(
            detection
            for detection in unique_detections
            if threshold * LOW_CONFIDENCE_RATIO <= detection.score < threshold
        )
        return cls(width, height, confident_detections, low_confidence_detections)

    def to_json(self) -> ImageDetectionsJson:
        return {
            "width": self.width,
            "height": self.height,
            "detections": [detection.to_json() for detection in self.detections],
            "faint": [detection.to_json() for detection in self.low_confidence_detections],
        }

    @classmethod
    def from_json(cls, data: ImageDetectionsJson) -> Self:
        return cls(
            data["width"],
            data["height"],
            tuple(map(Detection.from_json, data["detections"])),
            tuple(map(Detection.from_json, data.get("faint", []))),
        )


@dataclass(frozen=True)
class DetectionSet:
    """The detections in all of a request's images, and the detector's label set."""

    images: tuple[ImageDetections, ...]
    labels: tuple[str, ...]

    def build_debater_instructions(self) -> str:
        """Return the prompt text that lists the detections and the citation syntax."""
        listing = "\n".join(map(self._format_detections, range(len(self.images))))
        image_hint = ' End a claim with "in image 2" to name its image.' * (len(self.images) > 1)
        return (
            "An object detector found these. A box is [left, top, right, bottom], from 0 to 1.\n"
            f"{listing}\n"
            "Cite it in one of these forms. Code checks each and tells the judge if it holds.\n"
            "<detection>LABEL</detection>\n"
            "<detection>LABEL at BOX</detection>\n"
            "<detection>NUMBER LABEL</detection>\n"
            "<detection>NUMBER LABEL in BOX</detection>\n"
            f"Write nothing else inside the tags.{image_hint}"
        )

    def build_citation_reminder(self) -> str:
        """Return the last sentences of a debater's prompt. Small models need a real example."""
        detections = self.images[0].detections
        example = detections[0].label if detections else f"no {self.labels[0]}"
        return (
            "The judge trusts only claims about the image that you put in tags, like this: "
            f"<detection>{example}</detection>. Begin your reply with such a claim. "
        )

    def _format_detections(self, image_index: int) -> str:
        detections = self.images[image_index].detections
        counts = Counter(detection.label for detection in detections)
        uncertain_labels = {
            detection.label for detection in self.images[image_index].low_confidence_detections
        }
        totals = ", ".join(
            f"{'at least ' * (label in uncertain_labels)}{count} {label}"
            for label, count in counts.items()
        )
        lines = [f"Image {image_index + 1}: {totals or 'nothing certain'}"]
        lines += [
            f"- {detection.label} at {detection.box}"
            for detection in detections[:_MAX_LISTED_BOXES]
        ]
        return "\n".join(lines)

    def build_judge_instructions(self) -> str:
        """Return the prompt text that explains the verification tags to the judge."""
        return (
            "Code checked claims about the image against an object detector. The detector agrees "
            "with a claim in <verified_detection> tags, and with nothing around it. It does not "
            "confirm one in <unverified_detection> tags. It makes mistakes and misses objects, so "
            f"finding none, or no more, is weak evidence. It knows only {len(self.labels)} kinds "
            "of object and is no evidence about others. "
            "A box is [left, top, right, bottom], from 0 to 1."
        )

    def tag_citations(self, text: str) -> tuple[str, list[Json]]:
        """Return `text` with a verification tag on each citation, and the list of citations."""
        citations: list[Json] = []
        segments = _CITATION.split(_FORGED_TAG.sub("unverified_detection", text))
        for index in range(1, len(segments), 2):
            citations.append(citation := self.verify_citation(segments[index]))
            tag = "verified_detection" if citation["verified"] else "unverified_detection"
            segments[index] = f"<{tag}>{citation['claim'] or citation['text']}</{tag}>"
        return "".join(segments), citations

    def verify_citation(self, text: str) -> Json:
        """Verify one citation. `claim` is its canonical text, or None if it does not parse."""
        claim = parse_claim(text, self.labels)
        if claim is None or not 0 <= claim.image < len(self.images):
            null_fields = dict.fromkeys(("claim", "kind", "image", "box"))
            return {"text": text, "verified": False, **null_fields, "matches": []}
        image = self.images[claim.image]
        matches = _find_matching_indices(claim, image.detections)
        max_count = len(matches) + len(
            _find_matching_indices(claim, image.low_confidence_detections)
        )
        return {
            "text": text,
            "verified": claim.accepts_count(len(matches)) and claim.accepts_count(max_count),
            "claim": claim.to_canonical_text(include_image=len(self.images) > 1),
            "kind": claim.kind,
            "image": claim.image,
            "box": list(claim.box),
            "matches": matches,
        }

    def to_json(self) -> DetectionSetJson:
        images = [image.to_json() for image in self.images]
        return {"version": 1, "images": images, "labels": list(self.labels)}

    @classmethod
    def from_json(cls, data: DetectionSetJson) -> Self:
        return cls(tuple(map(ImageDetections.from_json, data["images"])), tuple(data["labels"]))


def _find_matching_indices(claim: DetectionClaim, detections: Iterable[Detection]) -> list[int]:
    def is_match(box: Box) -> bool:
        if claim.kind == "box":
            return claim.box.compute_iou(box) >= MIN_IOU
        return claim.box.contains_center(box)

    return [
        index
        for index, detection in enumerate(detections)
        if detection.label == claim.label and is_match(detection.box)
    ]


class Detector(Protocol):
    async def detect(self, request: Json) -> DetectionSet | None:
        """Detect the objects in the images of `request`. Returns None if it has no image.

        Raises `ModelError`, with status 400 for an invalid or disallowed image.
        """
