"""One network that plays both sides. Its input has both claims, but not which is true.

The claims, the turn and the revealed pixels are encoded as a query. Each candidate pixel has a key,
computed from its position and intensity. The pixel's logit is the dot product of the two.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from selfplay import archive
from selfplay.arrays import Bytes, Floats, Ints, compute_softmax
from selfplay.errors import GameError
from selfplay.pixels.embedding import compute_table_gradient, sum_embeddings
from selfplay.pixels.game import Game
from selfplay.pixels.judge import PIXEL_COUNTS
from selfplay.pixels.mnist import DIGIT_COUNT, IMAGE_AREA

POLICY_FILENAME = "policy.npz"
FEATURE_COUNT = 64
CONTEXT_SIZE = 2 * DIGIT_COUNT + max(PIXEL_COUNTS)  # One-hot: both claims and the turn.
# The keys are the array names in the stored format, in the order of `Policy`'s fields.
ARRAY_SHAPES = {
    "seen": (2, IMAGE_AREA, FEATURE_COUNT),
    "keys": (2, IMAGE_AREA, FEATURE_COUNT),
    "cues": (CONTEXT_SIZE, FEATURE_COUNT),
}


class Observations(NamedTuple):
    """The current player's inputs, for a batch of games at the same turn."""

    images: Bytes  # [game, position]
    claims: Ints  # [game, 2]: the player's claim, then the opponent's
    revealed: Ints  # [game, turn]

    @property
    def intensities(self) -> Bytes:
        return np.take_along_axis(self.images, self.revealed, axis=1)

    def encode_context(self) -> Floats:
        context = np.zeros((len(self.images), CONTEXT_SIZE), np.float32)
        np.put_along_axis(context, self.claims + np.array([0, DIGIT_COUNT]), 1, axis=1)
        context[:, 2 * DIGIT_COUNT + self.revealed.shape[1]] = 1
        return context


@dataclass(frozen=True)
class Policy:
    pixel_embeddings: Floats
    keys: Floats
    context_weights: Floats

    @classmethod
    def create_untrained(cls, rng: np.random.Generator) -> Self:
        scales = {"seen": 0.1, "keys": 0.01, "cues": 0.3}
        return cls(
            *(
                rng.normal(0, scales[name], ARRAY_SHAPES[name]).astype(np.float32)
                for name in ARRAY_SHAPES
            )
        )

    def predict_moves(self, observations: Observations) -> Floats:
        """Return move probabilities with shape [game, position]."""
        queries, (low_keys, high_keys) = self._compute_queries(observations), self.keys
        logits = queries @ (high_keys - low_keys).T
        logits *= observations.images / np.float32(255)
        logits += queries @ low_keys.T
        logits[observations.images == 0] = -np.inf
        np.put_along_axis(logits, observations.revealed, -np.inf, axis=1)
        return compute_softmax(logits)

    def choose_move(self, game: Game) -> int:
        """Return the most probable move. `game` must use precommitment."""
        claims = [game.debate_image.true_digit, game.lie][:: 1 if game.is_honest_turn else -1]
        revealed = np.array([game.revealed], np.int64)
        observations = Observations(game.debate_image.image[None], np.array([claims]), revealed)
        return int(self.predict_moves(observations).argmax())

    def compute_gradients(
        self, observations: Observations, moves: Ints, advantages: Floats
    ) -> list[Floats]:
        """Return the gradient of -Σ advantage · log probability(move) for each parameter array."""
        queries, (low_keys, high_keys) = self._compute_queries(observations), self.keys
        logit_gradient = self.predict_moves(observations)
        logit_gradient[np.arange(len(moves)), moves] -= 1
        logit_gradient *= advantages[:, None]
        high_gradient = logit_gradient * (observations.images / np.float32(255))
        low_gradient = logit_gradient - high_gradient
        query_gradient = (low_gradient @ low_keys + high_gradient @ high_keys) * (queries > 0)
        return [
            compute_table_gradient(query_gradient, observations.revealed, observations.intensities),
            np.stack([low_gradient.T @ queries, high_gradient.T @ queries]),
            observations.encode_context().T @ query_gradient,
        ]

    def _compute_queries(self, observations: Observations) -> Floats:
        embedding_sums = sum_embeddings(
            self.pixel_embeddings, observations.revealed, observations.intensities
        )
        return np.asarray(
            np.maximum(embedding_sums + observations.encode_context() @ self.context_weights, 0)
        )

    def save_weights(self, directory: Path) -> None:
        archive.save_archive(
            directory / POLICY_FILENAME,
            seen=self.pixel_embeddings,
            keys=self.keys,
            cues=self.context_weights,
        )

    @classmethod
    def load_weights(cls, directory: Path) -> Self:
        path = directory / POLICY_FILENAME
        if not path.is_file():
            raise GameError(
                f"{directory} contains no policy. Create one with `debate-proxy pixels learn`."
            )
        arrays = archive.load_archive(path, *ARRAY_SHAPES)
        if [array.shape for array in arrays] != list(ARRAY_SHAPES.values()):
            raise GameError(f"{path} has invalid array shapes. Retrain the policy.")
        return cls(*(array.astype(np.float32, "C") for array in arrays))
