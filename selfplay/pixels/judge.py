"""The sparse judge, which classifies a digit from the revealed pixels only.

Each digit is a mixture of several components, called styles. Every revealed pixel adds an embedding
to the style logits, and a digit's probability is the softmax summed over its styles. Exponentiated,
a pixel is a vector of factors, so the search scores all last moves with one matrix product.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from selfplay import archive
from selfplay.arrays import Bytes, Floats, Ints, compute_softmax
from selfplay.errors import GameError
from selfplay.pixels.embedding import sum_embeddings
from selfplay.pixels.mnist import DIGIT_COUNT, IMAGE_AREA

JUDGE_FILENAME = "judge.npz"
PIXEL_COUNTS = range(2, 7)
# Bounds each pixel's logit, which also keeps a product of six factors within float32 range.
MAX_LOGIT = 6


@dataclass(frozen=True)
class Judge:
    pixel_count: int
    embeddings: Floats  # [2, position, digit * style]
    bias: Floats  # [digit * style]

    def predict_styles(self, positions: Ints, intensities: Bytes) -> Floats:
        """Map inputs of shape [game, pixel] to probabilities of shape [game, digit, style]."""
        logits = sum_embeddings(self.embeddings, positions, intensities)
        logits += self.bias
        return compute_softmax(logits).reshape(len(positions), DIGIT_COUNT, -1)

    def predict_digits(self, positions: Ints, intensities: Bytes) -> Floats:
        """Map inputs of shape [game, pixel] to probabilities of shape [game, digit]."""
        return np.asarray(self.predict_styles(positions, intensities).sum(axis=2))

    def compute_factors(self, positions: Ints, intensities: Bytes) -> Floats:
        """Return each pixel's multiplier of the prior, with shape [pixel, digit, style]."""
        logits = sum_embeddings(self.embeddings, positions[:, None], intensities[:, None])
        return np.exp(logits).reshape(len(positions), DIGIT_COUNT, -1)

    @property
    def prior(self) -> Floats:
        return np.exp(self.bias).reshape(DIGIT_COUNT, -1)

    def save_weights(self, directory: Path) -> None:
        # The keywords are the array names in the stored format.
        archive.save_archive(
            directory / JUDGE_FILENAME,
            pixels=self.pixel_count,
            embeddings=self.embeddings,
            bias=self.bias,
        )

    @classmethod
    def load_weights(cls, directory: Path) -> Self:
        path = directory / JUDGE_FILENAME
        if not path.is_file():
            raise GameError(
                f"{directory} contains no judge. Create one with `debate-proxy pixels train`."
            )
        pixel_count, embeddings, bias = archive.load_archive(path, "pixels", "embeddings", "bias")
        if not (
            pixel_count.tolist() in PIXEL_COUNTS
            and bias.shape == (bias.size,)
            and bias.size > 0
            and bias.size % (4 * DIGIT_COUNT) == 0  # The search loop is unrolled by four.
            and embeddings.shape == (2, IMAGE_AREA, bias.size)
            and max(abs(embeddings).max(), abs(bias).max()) <= MAX_LOGIT + 0.01
        ):
            raise GameError(f"{path} has invalid array shapes or values. Retrain the judge.")
        return cls(int(pixel_count), embeddings.astype(np.float32, "C"), bias.astype(np.float32))
