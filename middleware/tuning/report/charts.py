"""Computes the layout of the report's SVG charts, which the template draws."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from math import ceil, floor, log10
from typing import Literal, NamedTuple

from graphs.registry import PROTOCOLS
from middleware.evaluation.summaries import PairedSummary
from middleware.tuning.summaries import RankedVariantSummary, SearchSummary

WIDTH, HEIGHT = 920, 420
MARGIN_LEFT, MARGIN_RIGHT, MARGIN_TOP, MARGIN_BOTTOM = 56, 24, 16, 48

_CHARACTER_WIDTH, _LINE_HEIGHT, _POINT_RADIUS = 6.9, 16, 8

# A chart with at most this many points labels all of them.
_MAX_FULLY_LABELED_POINTS = 12
_TICK_VALUES = [step * 10.0**power for power in range(-12, 12) for step in (1, 2, 5)]


@dataclass(frozen=True, slots=True)
class Scale:
    """Maps values from `low` to `high` onto pixel coordinates from `start` to `end`."""

    low: float
    high: float
    start: float
    end: float
    is_logarithmic: bool = False

    def __call__(self, value: float) -> float:
        low, high, value = self.low, self.high, min(max(value, self.low), self.high)
        if self.is_logarithmic:
            low, high, value = log10(low), log10(high), log10(value)
        return round(self.start + (value - low) / (high - low) * (self.end - self.start), 1)

    def compute_ticks(self, target_count: int = 6) -> list[float]:
        if self.is_logarithmic:
            ticks = [value for value in _TICK_VALUES if self.low <= value <= self.high]
            if len(ticks) > 1:
                return ticks
        step = next(value for value in _TICK_VALUES if value * target_count >= self.high - self.low)
        indexes = range(ceil(self.low / step), floor(self.high / step + 1e-9) + 1)
        return [index * step for index in indexes]


class _Box(NamedTuple):
    x: float
    y: float
    width: float
    height: float

    def overlaps_box(self, other: "_Box") -> bool:
        overlaps_x = self.x < other.x + other.width and other.x < self.x + self.width
        return overlaps_x and self.y < other.y + other.height and other.y < self.y + self.height


class Label(NamedTuple):
    x: float
    y: float
    # Where the leader line from the point meets the label. None if the two are adjacent.
    leader_end: tuple[float, float] | None


@dataclass(slots=True)
class Point:
    x: float
    y: float
    variant: RankedVariantSummary
    is_on_frontier: bool
    is_emphasized: bool
    label: Label | None = None


class FrontierChart(NamedTuple):
    x_scale: Scale
    y_scale: Scale
    points: list[Point]
    # The SVG path of the Pareto frontier.
    path: str


def get_series_name(variant: RankedVariantSummary) -> str:
    if "stages" in variant["settings"]:
        return "cascade"
    if PROTOCOLS[variant["settings"]["protocol"]].settings.is_adaptive:
        return "adaptive"
    return "debate" if variant["debates"] else "vote"


def build_frontier_chart(
    summary: SearchSummary,
    highlighted_variants: Sequence[RankedVariantSummary],
    axis: Literal["cost", "tokens", "latency"],
) -> FrontierChart:
    """Plot accuracy against `axis`. `highlighted_variants` are labeled first, then the frontier."""

    def get_x_value(variant: RankedVariantSummary) -> float:
        return variant["latency"]["p95"] if axis == "latency" else variant[axis] or 0

    variants = sorted(summary["settings"], key=get_x_value)
    x_values = [x_value for variant in variants if (x_value := get_x_value(variant))] or [1]
    x_scale = Scale(
        min(x_values) / 1.3,
        max(x_values) * 1.45,
        MARGIN_LEFT,
        WIDTH - MARGIN_RIGHT,
        is_logarithmic=True,
    )
    bounds = [bound for variant in variants for bound in variant["interval"] or ()]
    y_scale = Scale(
        max(0, min(bounds) - 0.01),
        min(1, max(bounds) + 0.01),
        HEIGHT - MARGIN_BOTTOM - _POINT_RADIUS,
        MARGIN_TOP + _POINT_RADIUS,
    )
    points, max_correct_count = [], -1
    for variant in variants:
        is_on_frontier = variant["correct"] > max_correct_count
        max_correct_count = max(max_correct_count, variant["correct"])
        x, y = x_scale(get_x_value(variant)), y_scale(variant["accuracy"] or 0)
        is_emphasized = is_on_frontier or variant in highlighted_variants
        points.append(Point(x, y, variant, is_on_frontier, is_emphasized))
    diameter = 2 * _POINT_RADIUS
    obstacles = [
        _Box(point.x - _POINT_RADIUS, point.y - _POINT_RADIUS, diameter, diameter)
        for point in points
    ]
    corners = [(point.x, point.y) for point in points if point.is_on_frontier]
    corners.append((WIDTH - MARGIN_RIGHT, corners[-1][1]))
    path = f"M{corners[0][0]} {corners[0][1]}"
    for (x, y), (next_x, next_y) in pairwise(corners):
        path += f"H{next_x}V{next_y}"
        obstacles += [_Box(x, y, next_x - x, 1), _Box(next_x, next_y, 1, y - next_y)]

    def get_label_priority(point: Point) -> tuple[bool, bool]:
        return point.variant not in highlighted_variants, not point.is_on_frontier

    labels_all_points = len(points) <= _MAX_FULLY_LABELED_POINTS
    for point in sorted(points, key=get_label_priority):
        if point.is_emphasized or labels_all_points or get_series_name(point.variant) == "vote":
            point.label = _position_label(point, obstacles)
    return FrontierChart(x_scale, y_scale, points, path)


def _position_label(point: Point, obstacles: list[_Box]) -> Label | None:
    """Return the first free position around `point`, if any, and add it to `obstacles`."""
    width = len(point.variant["label"]) * _CHARACTER_WIDTH
    for distance_factor in (1, 2.6, 4.2) if point.is_emphasized else (1,):
        gap = (_POINT_RADIUS + 4) * distance_factor
        above, middle, below = -gap - _LINE_HEIGHT + 3, -_LINE_HEIGHT / 2, gap - 3
        left, center, right = -gap - width, -width / 2, gap
        offsets = [(center, above), (right, middle), (left, middle), (center, below)]
        offsets += [(-width, above), (0, below), (0, above), (-width, below)]
        for x_offset, y_offset in offsets:
            box = _Box(point.x + x_offset, point.y + y_offset, width, _LINE_HEIGHT)
            max_y = HEIGHT - MARGIN_BOTTOM - _LINE_HEIGHT
            is_inside = MARGIN_LEFT <= box.x <= WIDTH - width and 0 <= box.y <= max_y
            if is_inside and not any(map(box.overlaps_box, obstacles)):
                obstacles.append(box)
                nearest_x = min(max(point.x, box.x), box.x + width)
                nearest_y = min(max(point.y, box.y), box.y + _LINE_HEIGHT)
                leader_end = (nearest_x, nearest_y) if distance_factor > 1 else None
                return Label(round(box.x + width / 2, 1), round(box.y + 12, 1), leader_end)
    return None


def build_difference_scale(
    comparisons: Sequence[PairedSummary | None], margin: float, width: float
) -> Scale:
    """Return one scale for a column of intervals. It always includes 0 and `-margin`."""
    bounds = [bound for comparison in comparisons if comparison for bound in comparison["interval"]]
    return Scale(min([*bounds, -margin, 0]), max([*bounds, -margin, 0.01]), 6, width - 6)
