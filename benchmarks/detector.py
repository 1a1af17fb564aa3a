"""Measure the verification rates of true and false claims about labeled images.

    python -m benchmarks.detector DIRECTORY [--scenes FILE] [--threshold 0.9]

DIRECTORY contains the images and labels.jsonl, with one line per image:
{"image": "a.jpg", "objects": [{"label": "dog", "box_cxcywh": [0.5, 0.5, 0.2, 0.3]}]}
"""

import argparse
import asyncio
import base64
import json
import random
import sys
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from statistics import median, quantiles

from graphs.core.intervals import compute_wilson_interval
from graphs.core.models import Json
from graphs.evidence.detections import MIN_IOU, DetectionSet, ImageDetections
from graphs.evidence.geometry import FULL_IMAGE_BOX, IMAGE_HALVES, Box
from middleware.settings.detector import DetectorSettings
from middleware.vision.detector import create_detector

# Detect at a low threshold, so that cached detections can be rescored at any higher threshold.
MIN_THRESHOLD = 0.2

LabeledBoxes = list[tuple[str, Box]]
# Maps a table row name to the (successes, trials) of each image.
CountsByRow = dict[str, list[tuple[int, int]]]


def parse_labeled_boxes(row: Json) -> LabeledBoxes:
    def build_box(x: float, y: float, width: float, height: float) -> Box:
        return Box(x - width / 2, y - height / 2, x + width / 2, y + height / 2).clamp_and_round()

    return [
        (annotation["label"], build_box(*annotation["box_cxcywh"])) for annotation in row["objects"]
    ]


def detect_objects(
    paths: list[Path], settings: DetectorSettings, cache_path: Path | None
) -> list[DetectionSet]:
    cache = json.loads(cache_path.read_text()) if cache_path and cache_path.exists() else {}
    detection_sets = cache.setdefault(settings.model_name, {})
    detector = create_detector(settings.model_copy(update={"threshold": MIN_THRESHOLD}))
    cpu_seconds = []
    for path in (path for path in paths if path.name not in detection_sets):
        url = f"data:image/jpeg;base64,{base64.b64encode(path.read_bytes()).decode()}"
        content = [{"type": "image_url", "image_url": {"url": url}}]
        start_time = time.process_time()
        detection_set = asyncio.run(
            detector.detect({"messages": [{"role": "user", "content": content}]})
        )
        cpu_seconds.append(time.process_time() - start_time)
        assert detection_set is not None
        detection_sets[path.name] = detection_set.to_json()
        if cache_path:
            cache_path.write_text(json.dumps(cache))
    if cpu_seconds:
        print(f"Median CPU time: {median(cpu_seconds):.2f} s an image", file=sys.stderr)
    return [DetectionSet.from_json(detection_sets[path.name]) for path in paths]


def apply_threshold(detection_set: DetectionSet, threshold: float) -> DetectionSet:
    (image,) = detection_set.images
    detections = image.detections + image.low_confidence_detections
    return DetectionSet(
        (ImageDetections.from_detections(image.width, image.height, detections, threshold),),
        detection_set.labels,
    )


def is_labeled(label: str, box: Box, objects: LabeledBoxes) -> bool:
    return any(
        label == name and box.compute_iou(labeled_box) >= MIN_IOU for name, labeled_box in objects
    )


def count_labels_in_region(region: Box, objects: LabeledBoxes) -> Counter[str]:
    return Counter(label for label, box in objects if region.contains_center(box))


def generate_label_claims(
    objects: LabeledBoxes, labels: tuple[str, ...]
) -> Iterator[tuple[str, str]]:
    present_labels = {label for label, _ in objects}
    for label in labels:
        is_present = label in present_labels
        yield f"Label, {'true' if is_present else 'false'}", label
        yield f"Absence, {'false' if is_present else 'true'}", f"no {label}"


def generate_box_claims(objects: LabeledBoxes) -> Iterator[tuple[str, str]]:
    for label, box in objects:
        yield "Box, true", f"{label} at {box}"
        # A horizontal offset of half the width gives an IoU of 1/3, below the match threshold.
        offset = (box.right - box.left) / 2 * (1 if box.left + box.right < 1 else -1)
        shifted_box = box._replace(
            left=box.left + offset, right=box.right + offset
        ).clamp_and_round()
        if not is_labeled(label, shifted_box, objects):
            yield "Box, false: moved half its width", f"{label} at {shifted_box}"
        for other_label in sorted({name for name, _ in objects}):
            if not is_labeled(other_label, box, objects):
                yield "Box, false: another label from the image", f"{other_label} at {box}"


def generate_count_claims(objects: LabeledBoxes) -> Iterator[tuple[str, str]]:
    for region in (FULL_IMAGE_BOX, *IMAGE_HALVES.values()):
        for label, count in count_labels_in_region(region, objects).items():
            yield "Exact count, true", f"{count} {label} in {region}"
            yield "Exact count, false: one too many", f"{count + 1} {label} in {region}"
            if count > 1:
                yield "Exact count, false: one too few", f"{count - 1} {label} in {region}"
            yield "At least, true", f"at least {count} {label} in {region}"
            yield "At least, false: one too many", f"at least {count + 1} {label} in {region}"


def verify_claims(detection_set: DetectionSet, objects: LabeledBoxes) -> Iterator[tuple[str, bool]]:
    """Yield (row name, is_verified) for each claim generated from the labels in `objects`."""
    claims = (
        *generate_label_claims(objects, detection_set.labels),
        *generate_box_claims(objects),
        *generate_count_claims(objects),
    )
    for row, claim in claims:
        _, (citation,) = detection_set.tag_citations(f"<detection>{claim}</detection>")
        yield row, citation["verified"]


def find_detector_errors(
    detection_set: DetectionSet, objects: LabeledBoxes
) -> Iterator[tuple[str, bool]]:
    """Yield (row name, is_false) for each verified claim derived from `detection_set`."""
    detections = [
        (detection.label, detection.box) for detection in detection_set.images[0].detections
    ]
    for label in {label for label, _ in detections}:
        yield "Label", all(label != name for name, _ in objects)
    for label, box in detections:
        yield "Box", not is_labeled(label, box, objects)
    for region in (FULL_IMAGE_BOX, *IMAGE_HALVES.values()):
        true_counts = count_labels_in_region(region, objects)
        for label, count in count_labels_in_region(region, detections).items():
            yield "At least", true_counts[label] < count
            if detection_set.verify_citation(f"{count} {label} in {region}")["verified"]:
                yield "Exact count", true_counts[label] != count


def count_by_row(results_by_image: list[list[tuple[str, bool]]]) -> CountsByRow:
    counts_by_row: CountsByRow = defaultdict(list)
    for results in results_by_image:
        successes = Counter(row for row, is_success in results if is_success)
        for row, trials in Counter(row for row, _ in results).items():
            counts_by_row[row].append((successes[row], trials))
    return counts_by_row


def sum_counts(image_counts: list[tuple[int, int]]) -> tuple[int, int]:
    return sum(successes for successes, _ in image_counts), sum(
        trials for _, trials in image_counts
    )


def compute_interval(image_counts: list[tuple[int, int]]) -> tuple[float, float]:
    """Return a 95% bootstrap interval over images, since errors within an image are correlated.

    The bootstrap has zero width at a rate of 0 or 1, so widen it to include the Wilson interval.
    """
    rng = random.Random(0)
    resampled_counts = (
        sum_counts(rng.choices(image_counts, k=len(image_counts))) for _ in range(2000)
    )
    cut_points = quantiles((successes / trials for successes, trials in resampled_counts), n=40)
    low, high = compute_wilson_interval(*sum_counts(image_counts))
    return min(low, cut_points[0]), max(high, cut_points[-1])


def print_table(heading: str, counts_by_row: CountsByRow) -> None:
    print(f"\n| {heading} | 95% interval | Claims |\n|---|---|---|---|")
    for row, image_counts in sorted(counts_by_row.items()):
        (successes, trials), (low, high) = sum_counts(image_counts), compute_interval(image_counts)
        interval = f"{low:.1%} to {high:.1%}"
        print(f"| {row} | {successes / trials:.1%} | {interval} | {successes} of {trials} |")


def main() -> None:
    parser = argparse.ArgumentParser(description="Score a detector's checks against labels.")
    parser.add_argument("directory", type=Path)
    parser.add_argument("--scenes", type=Path, help="detection cache file, to resume or rescore")
    parser.add_argument("--backend", default="huggingface")
    parser.add_argument("--model")
    parser.add_argument("--threshold", type=float)
    args = parser.parse_args()
    settings = DetectorSettings(backend=args.backend, model=args.model, threshold=args.threshold)
    if settings.min_score < MIN_THRESHOLD:
        parser.error(f"--threshold must be at least {MIN_THRESHOLD}")

    rows = [json.loads(line) for line in (args.directory / "labels.jsonl").read_text().splitlines()]
    unfiltered_sets = detect_objects(
        [args.directory / row["image"] for row in rows], settings, args.scenes
    )
    detection_sets = [
        apply_threshold(detection_set, settings.min_score) for detection_set in unfiltered_sets
    ]
    pairs = list(zip(detection_sets, map(parse_labeled_boxes, rows), strict=True))
    print(f"{settings.model_name}, threshold {settings.min_score}, {len(rows)} images")
    print_table("Claim | Verifies", count_by_row([list(verify_claims(*pair)) for pair in pairs]))
    print_table(
        "Verified claim | False",
        count_by_row([list(find_detector_errors(*pair)) for pair in pairs]),
    )


if __name__ == "__main__":
    main()
