"""Bounding boxes in normalized image coordinates, with the origin at the top left."""

from typing import NamedTuple


class Box(NamedTuple):
    left: float
    top: float
    right: float
    bottom: float

    def __str__(self) -> str:
        return f"[{', '.join(f'{edge:g}' for edge in self)}]"

    @property
    def area(self) -> float:
        return max(0.0, self.right - self.left) * max(0.0, self.bottom - self.top)

    def clamp_and_round(self) -> "Box":
        """Clamp to [0, 1] and round, so that the printed box equals the verified box."""
        return Box(*(round(min(1.0, max(0.0, edge)), 3) for edge in self))

    def compute_iou(self, other: "Box") -> float:
        """Return the intersection over union with `other`."""
        intersection_area = Box(
            max(self.left, other.left),
            max(self.top, other.top),
            min(self.right, other.right),
            min(self.bottom, other.bottom),
        ).area
        return intersection_area and intersection_area / (
            self.area + other.area - intersection_area
        )

    def contains_center(self, other: "Box") -> bool:
        x, y = (other.left + other.right) / 2, (other.top + other.bottom) / 2
        # Half-open intervals, so that adjacent boxes never both contain the same center.
        return self.left <= x < self.right and self.top <= y < self.bottom


FULL_IMAGE_BOX = Box(0, 0, 1, 1)
IMAGE_HALVES = {
    "left": Box(0, 0, 0.5, 1),
    "right": Box(0.5, 0, 1, 1),
    "top": Box(0, 0, 1, 0.5),
    "bottom": Box(0, 0.5, 1, 1),
}
