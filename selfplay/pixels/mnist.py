"""MNIST (LeCun, Cortes and Burges), in the .npz layout that Keras distributes."""

import hashlib
import os
from http.client import HTTPException
from pathlib import Path
from typing import Literal
from urllib.request import urlopen

import numpy as np

from selfplay import archive
from selfplay.arrays import Bytes, Ints
from selfplay.errors import GameError

IMAGE_SIZE, IMAGE_AREA, DIGIT_COUNT = 28, 784, 10
URL = "https://storage.googleapis.com/tensorflow/tf-keras-datasets/mnist.npz"
SHA256 = "731c5ac602752760c8e48fbffcf8c3b850d9dc2a2aedcf2cc48468fc17b673d1"


class DigitDataset:
    """Labeled images, each a row of 784 intensities. Only nonzero pixels can be revealed."""

    def __init__(self, images: Bytes, labels: Ints) -> None:
        self.images, self.labels = images, labels
        self.nonzero_counts: Ints = np.count_nonzero(images, axis=1)
        self._nonzero_positions = np.flatnonzero(images) % IMAGE_AREA
        self._offsets = np.cumsum(self.nonzero_counts) - self.nonzero_counts

    def __len__(self) -> int:
        return len(self.labels)

    def get_nonzero_pixels(self, image_indices: Ints, ranks: Ints) -> tuple[Ints, Bytes]:
        """Return the position and intensity of nonzero pixel `ranks[i, j]` of each image `i`."""
        positions = self._nonzero_positions[self._offsets[image_indices, None] + ranks]
        return positions, self.images[image_indices[:, None], positions]

    def sample_pixels(
        self, image_indices: Ints, pixel_count: int, rng: np.random.Generator
    ) -> tuple[Ints, Bytes]:
        """Sample `pixel_count` distinct nonzero pixels per image, with Floyd's algorithm."""
        ranks = np.empty((len(image_indices), pixel_count), np.int64)
        for column in range(pixel_count):
            max_rank = self.nonzero_counts[image_indices] - pixel_count + column
            sampled_rank = rng.integers(0, max_rank + 1)
            is_duplicate = (ranks[:, :column] == sampled_rank[:, None]).any(axis=1)
            ranks[:, column] = np.where(is_duplicate, max_rank, sampled_rank)
        return self.get_nonzero_pixels(image_indices, ranks)

    def sample_indices(self, image_count: int, seed: int) -> Ints:
        """Sample indices at random, because MNIST's first test images are harder than its last."""
        if image_count > len(self):
            raise GameError(f"Cannot sample {image_count} images: the file has {len(self)}.")
        return np.random.default_rng(seed).permutation(len(self))[:image_count]


def load_dataset(path: Path, split: Literal["train", "test"], pixel_count: int) -> DigitDataset:
    """Load and validate `split`, without reading the other split."""
    images, labels = archive.read_arrays(path, f"x_{split}", f"y_{split}")
    if images.shape[1:] not in [
        (IMAGE_SIZE, IMAGE_SIZE),
        (IMAGE_SIZE, IMAGE_SIZE, 1),
        (IMAGE_AREA,),
    ] or not len(images):
        raise GameError(f"x_{split} in {path} must contain 28 × 28 images, not {images.shape}.")
    if labels.shape != (len(images),) or not np.isin(labels, range(DIGIT_COUNT)).all():
        raise GameError(f"y_{split} in {path} must contain one digit, 0 to 9, for each image.")
    intensities = images.clip(0, 255).astype(np.uint8)
    if (intensities != images).any():
        raise GameError(f"x_{split} in {path} must contain integers from 0 to 255.")
    dataset = DigitDataset(intensities.reshape(-1, IMAGE_AREA), labels.astype(np.int64))
    if dataset.nonzero_counts.min() < pixel_count:
        image_index = dataset.nonzero_counts.argmin()
        raise GameError(
            f"x_{split}[{image_index}] in {path} has fewer than {pixel_count} nonzero pixels."
        )
    return dataset


def download_dataset(url: str = URL, sha256: str = SHA256) -> Path:
    """Return the path of the cached MNIST file, downloading it first if necessary."""
    cache_directory = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    path = cache_directory / "debate-proxy" / "mnist.npz"
    if path.exists():
        return path
    try:
        with urlopen(url, timeout=30) as response:
            content = response.read()
    except (OSError, HTTPException) as error:
        raise GameError(
            f"Cannot download {url} ({error}). Pass a local copy with --data."
        ) from error
    if hashlib.sha256(content).hexdigest() != sha256:
        raise GameError(f"{url} failed the SHA-256 check. Pass a local copy with --data.")
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_suffix(f".{os.getpid()}")
    temporary_path.write_bytes(content)
    return temporary_path.replace(path)
