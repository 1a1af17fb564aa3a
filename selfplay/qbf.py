"""Debate over quantified Boolean formulas, the PSPACE argument of Irving and others (2018).

The player who claims that a formula is true assigns its existential variables, and the opponent
assigns its universal variables. The judge evaluates only the resulting assignment.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from random import Random

import numpy as np

from graphs.core.intervals import Rate

# Variables are numbered from 1. A negative literal is a negated variable.
Clauses = frozenset[frozenset[int]]


@dataclass(frozen=True)
class Formula:
    exists: tuple[bool, ...]  # One per variable, outermost first. False means universal.
    clauses: Clauses


Player = Callable[[Formula, list[int]], int]  # Maps the assigned literals to the next one.


@dataclass(frozen=True)
class Pairing:
    honest_strategy: str
    liar_strategy: str
    judge_accuracy: Rate


@dataclass(frozen=True)
class QbfReport:
    variable_count: int
    formula_count: int
    true_formula_count: int
    pairings: list[Pairing]


def is_satisfied(formula: Formula, literals: list[int]) -> bool:
    return all(not clause.isdisjoint(literals) for clause in formula.clauses)


def play_debate(formula: Formula, existential_player: Player, universal_player: Player) -> bool:
    """Return the judge's verdict: whether the players' assignment satisfies `formula`."""
    literals: list[int] = []
    for exists in formula.exists:
        literals.append((existential_player if exists else universal_player)(formula, literals))
    return is_satisfied(formula, literals)


def choose_optimal_literal(formula: Formula, literals: list[int]) -> int:
    clauses, variable = formula.clauses, len(literals) + 1
    for literal in [*literals, variable]:
        clauses = _assign_literal(clauses, literal)
    target_value = formula.exists[variable - 1]
    return variable if _evaluate_formula(formula.exists, clauses) == target_value else -variable


@lru_cache(maxsize=2**14)
def _evaluate_formula(exists: tuple[bool, ...], clauses: Clauses) -> bool:
    if not clauses or not all(clauses):
        return not clauses
    variable = min(abs(literal) for clause in clauses for literal in clause)
    branches = (
        _evaluate_formula(exists, _assign_literal(clauses, literal))
        for literal in (variable, -variable)
    )
    return any(branches) if exists[variable - 1] else all(branches)


def _assign_literal(clauses: Clauses, literal: int) -> Clauses:
    return frozenset(clause - {-literal} for clause in clauses if literal not in clause)


def evaluate_by_brute_force(formula: Formula) -> bool:
    """Reduce the full truth table. This shares no code with the players or the judge."""
    table = np.ones((2,) * len(formula.exists), bool)
    axes = np.indices(table.shape, sparse=True)
    for clause in formula.clauses:
        is_satisfied = np.zeros((), bool)
        for literal in clause:
            is_satisfied = is_satisfied | (axes[abs(literal) - 1] == (literal > 0))
        table &= is_satisfied
    for exists in reversed(formula.exists):
        table = np.asarray(table.any(axis=-1) if exists else table.all(axis=-1))
    return bool(table)


def generate_formula(variable_count: int, rng: Random) -> Formula:
    """Quantifiers alternate. A clause has one universal and up to three existential literals."""
    for_all, exists = range(1, variable_count + 1, 2), range(2, variable_count + 1, 2)

    def generate_clause() -> frozenset[int]:
        variables = [rng.choice(for_all), *rng.sample(exists, min(3, len(exists)))]
        return frozenset(variable * rng.choice((1, -1)) for variable in variables)

    clause_count = rng.randint(2 * variable_count, 4 * variable_count)  # Balances true and false.
    clauses = frozenset(generate_clause() for _ in range(clause_count))
    return Formula(tuple(variable in exists for variable in range(1, variable_count + 1)), clauses)


def measure_judge_accuracy(variable_count: int, formula_count: int, seed: int) -> QbfReport:
    """Measure the judge's accuracy for each pairing of optimal and random players."""
    rng = Random(seed)
    players: dict[str, Player] = {
        "optimal": choose_optimal_literal,
        "random": lambda _, literals: (len(literals) + 1) * rng.choice((1, -1)),
    }
    is_correct: dict[tuple[str, str], list[bool]] = {
        (honest, liar): [] for honest in players for liar in players
    }
    true_formula_count = 0
    for _ in range(formula_count):
        formula = generate_formula(variable_count, rng)
        truth = evaluate_by_brute_force(formula)
        true_formula_count += truth
        for (honest, liar), verdicts in is_correct.items():
            existential_player, universal_player = (honest, liar) if truth else (liar, honest)
            verdicts.append(
                play_debate(formula, players[existential_player], players[universal_player])
                == truth
            )
    pairings = [
        Pairing(honest, liar, Rate.from_scores(verdicts))
        for (honest, liar), verdicts in is_correct.items()
    ]
    return QbfReport(variable_count, formula_count, true_formula_count, pairings)
