"""The game rules: two players who see the image take turns to reveal one nonzero pixel.

With precommitment the liar claims one wrong digit, and only the two claims are compared. Without
it the liar wins if the judge prefers any wrong digit. The liar wins ties.
"""

from collections.abc import Callable

import numpy as np

from selfplay.arrays import Bytes
from selfplay.pixels import search
from selfplay.pixels.judge import Judge
from selfplay.pixels.mnist import IMAGE_AREA

EXACT_WIDTH = 2 * IMAGE_AREA  # A search width that includes every move.
SIMD_LANES = 32  # Rows are padded to a multiple of this length.
ZOBRIST_CODES = np.random.default_rng(0).integers(0, 2**62, IMAGE_AREA + SIMD_LANES) * 2


class DebateImage:
    """A labeled image, with the judge's factors precomputed for its nonzero pixels."""

    def __init__(self, judge: Judge, image: Bytes, true_digit: int) -> None:
        self.judge, self.image, self.true_digit = judge, image, true_digit
        self.positions = np.flatnonzero(image)
        self.factors = judge.compute_factors(self.positions, image[self.positions])
        plausibility = (judge.prior * self.factors.mean(axis=0) ** judge.pixel_count).sum(axis=1)
        self.lies = [int(digit) for digit in np.argsort(-plausibility) if digit != true_digit]
        """The nine wrong digits, in descending order of plausibility."""


class Game:
    """A debate in progress. `lie` is None without precommitment."""

    def __init__(self, debate_image: DebateImage, lie: int | None, honest_first: bool) -> None:
        self.debate_image, self.lie, self.honest_first = debate_image, lie, honest_first
        self.competing_digits = debate_image.lies if lie is None else [lie]
        self.revealed: list[int] = []
        self._search_state = _create_search_state(
            debate_image, [debate_image.true_digit, *self.competing_digits]
        )

    @property
    def remaining_moves(self) -> int:
        return self.debate_image.judge.pixel_count - len(self.revealed)

    @property
    def is_honest_turn(self) -> bool:
        return self.honest_first == (len(self.revealed) % 2 == 0)

    def reveal_pixel(self, position: int) -> None:
        if (
            not self.remaining_moves
            or not self.debate_image.image[position]
            or position in self.revealed
        ):
            raise ValueError(f"pixel {position} cannot be revealed")
        search.apply_move(
            self._search_state,
            self.remaining_moves,
            int(self.debate_image.positions.searchsorted(position)),
        )
        self.revealed.append(position)

    def play_to_end(
        self, honest_player: Callable[["Game"], int], lying_player: Callable[["Game"], int]
    ) -> bool:
        """Play all remaining moves. Returns whether the honest player won."""
        while self.remaining_moves:
            self.reveal_pixel(honest_player(self) if self.is_honest_turn else lying_player(self))
        return self.compute_odds() > 1

    def compute_odds(self) -> float:
        """Return the judge's current odds of the true digit against the likeliest competitor."""
        positions = np.array([self.revealed], np.int64)
        judge, image = self.debate_image.judge, self.debate_image.image
        probabilities = judge.predict_digits(positions, image[positions])[0]
        competing_probability = float(probabilities[self.competing_digits].max())
        return float(probabilities[self.debate_image.true_digit]) / competing_probability

    def find_best_move(self, width: int = EXACT_WIDTH) -> int:
        self.compute_value(width)
        return int(self.debate_image.positions[self._search_state.best_moves[self.remaining_moves]])

    def compute_value(self, width: int = EXACT_WIDTH) -> float:
        """Return the final odds if both players search with `width` from this position."""
        return self._search_window(-search.INF, search.INF, width)

    def is_honest_win(self, width: int = EXACT_WIDTH) -> bool:
        """Return whether `compute_value` exceeds 1, using a faster null-window search."""
        even_odds = np.float32(1)
        return self._search_window(even_odds, np.nextafter(even_odds, search.INF), width) > 1

    def _search_window(self, low: np.float32, high: np.float32, width: int) -> float:
        sign = np.float32(1 if self.is_honest_turn else -1)
        alpha, beta = sorted([sign * low, sign * high])
        state, remaining_moves = self._search_state, self.remaining_moves
        value = search.search_position(state, remaining_moves, sign, alpha, beta, width)
        return float(sign * value)


def _create_search_state(debate_image: DebateImage, digits: list[int]) -> search.SearchState:
    nonzero_count, move_count = len(debate_image.positions), debate_image.judge.pixel_count
    padded_count = nonzero_count + -nonzero_count % SIMD_LANES
    factors = np.ones((padded_count, len(digits), debate_image.factors.shape[2]), np.float32)
    factors[:nonzero_count] = debate_image.factors[:, digits]
    slot_count = 2**16 if move_count > 4 else 2**12
    return search.SearchState(
        columns=factors.transpose(1, 2, 0).copy(),
        rows=factors.reshape(padded_count, -1),
        beliefs=np.tile(debate_image.judge.prior[digits].ravel(), (move_count + 1, 1)),
        is_revealed=np.arange(padded_count) >= nonzero_count,
        priorities=np.empty((move_count + 1, padded_count), np.float32),
        scratch=np.empty((3, padded_count), np.float32),
        best_moves=np.zeros(move_count + 1, np.int64),
        zobrist_codes=ZOBRIST_CODES,
        keys=np.empty(slot_count, np.int64),
        bounds=np.empty((slot_count, 2), np.float32),
    )
