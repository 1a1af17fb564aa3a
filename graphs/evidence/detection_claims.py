"""Parser for the text inside a debater's `<detection>` tags."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from typing import Literal

from graphs.evidence.geometry import FULL_IMAGE_BOX, IMAGE_HALVES, Box

_MAX_CLAIM_LENGTH = 200
_NUMBER_WORDS = "zero one two three four five six seven eight nine ten eleven twelve"
_COUNT_BY_WORD = {word: count for count, word in enumerate(_NUMBER_WORDS.split())} | {"no": 0}
_IRREGULAR_PLURALS = {"people": "person", "mice": "mouse", "knives": "knife", "children": "child"}

_COORDINATE = r"(?:\d+(?:\.\d+)?|\.\d+)"
_CLAIM_PATTERN = re.compile(
    rf"""
    (?: an?[ ] | the[ ]
      | (?:(?P<bound>exactly|at[ ]least|at[ ]most)[ ])?
        (?P<count>\d{{1,4}}|{"|".join(_COUNT_BY_WORD)})[ ]
    )?
    (?P<label>.+?)
    (?:[ ](?:is[ ]|are[ ])?(?P<relation>at|in|inside|within|on)[ ]
      (?: [\[(]?[ ]?(?P<edges>{_COORDINATE}(?:(?:[ ]?,[ ]?|[ ]){_COORDINATE}){{3}})[ ]?[\])]?
        | (?:the[ ])?(?P<half>{"|".join(IMAGE_HALVES)})(?:[ ]half)?
      )
    )?
    (?:,?[ ](?:in[ ]|of[ ])?image[ ](?P<image>\d{{1,3}}))?
    \.?
    """,
    re.VERBOSE,
)


@dataclass(frozen=True, slots=True)
class DetectionClaim:
    """An object matches `box` (kind "box"), or `count` objects have their centers in `box`."""

    label: str
    kind: Literal["label", "box", "count"] = "label"
    box: Box = FULL_IMAGE_BOX
    bound: str = "at least"
    count: int = 1
    image: int = 0

    def accepts_count(self, detection_count: int) -> bool:
        if detection_count == self.count:
            return True
        return self.bound == ("at least" if detection_count > self.count else "at most")

    def to_canonical_text(self, *, include_image: bool) -> str:
        """Return the claim with its defaults explicit. The text parses to an equivalent claim."""
        if self.kind == "box":
            text = f"{self.label} at {self.box}"
        else:
            text = f"{self.bound} {self.count} {self.label}"
            if self.box != FULL_IMAGE_BOX:
                text += f" in {self.box}"
        return f"{text} in image {self.image + 1}" if include_image else text


def parse_claim(text: str, labels: Collection[str]) -> DetectionClaim | None:
    """Return None unless all of `text` matches the grammar and its label is in `labels`."""
    text = " ".join(text.lower().split())
    match = _CLAIM_PATTERN.fullmatch(text) if len(text) <= _MAX_CLAIM_LENGTH else None
    if not match:
        return None
    label, box = _resolve_label(match["label"], labels), _parse_box(match)
    if label is None or box is None:
        return None
    image_index = int(match["image"] or 1) - 1
    if count_text := match["count"]:
        count = _COUNT_BY_WORD[count_text] if count_text in _COUNT_BY_WORD else int(count_text)
        if not (match["relation"] == "at" and match["edges"]):
            return DetectionClaim(
                label, "count", box, match["bound"] or "exactly", count, image_index
            )
        if count != 1 or match["bound"]:
            return None
    kind: Literal["box", "label"] = (
        "box" if match["relation"] == "at" and match["edges"] else "label"
    )
    return DetectionClaim(label, kind, box, image=image_index)


def _resolve_label(label_text: str, labels: Collection[str]) -> str | None:
    forms = (
        label_text,
        _IRREGULAR_PLURALS.get(label_text),
        label_text.removesuffix("s"),
        label_text.removesuffix("es"),
    )
    return next((form for form in forms if form in labels), None)


def _parse_box(match: re.Match[str]) -> Box | None:
    if not match["edges"]:
        return IMAGE_HALVES.get(match["half"], FULL_IMAGE_BOX)
    box = Box(*map(float, re.findall(_COORDINATE, match["edges"])))
    # Reject pixel or percentage coordinates; clamping them would change the claim.
    return box.clamp_and_round() if max(box) <= 1 and box.clamp_and_round().area else None
