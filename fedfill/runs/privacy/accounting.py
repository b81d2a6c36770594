"""How much noise a budget asks for, and what has been spent, by Opacus's Rényi accountant.

Sums, counts and DP-SGD share one ε. A noised sum is booked as one step on all the data. A `share`
of the budget is one of its Rényi divergence, so shares add up.
"""

import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

from fedfill.runs.privacy.budget import Expense, PrivacyBudget
from fedfill.runs.records import Guarantee
from fedfill.settings import Settings
from fedfill.training.private_descent import Steps

# Opacus's own orders stop at 63, which cannot show an ε below 0.1.
ORDERS = (1.25, 1.5, 1.75, 2, 2.5, *range(3, 33), 40, 48, 64, 96, 128, 256, 512, 1024)
NOISES = 0.05, 1e6  # between which one is sought
LEAST_SHARE = 1e-6


@dataclass(frozen=True)
class Books:
    """A client's."""

    budget: PrivacyBudget
    settings: Settings
    samples: int  # that it trains on

    @property
    def epsilon(self) -> float:
        return self.settings.privacy.weights_epsilon or 0

    @property
    def delta(self) -> float:
        return delta_for(self.settings.privacy.delta, self.samples)

    def covers(self, steps: Steps) -> bool:
        return epsilon_of([*self.budget.steps(), steps], self.delta) <= self.epsilon  # and not NaN

    def pay(self, steps: Steps) -> bool:
        if covered := self.covers(steps):
            self.budget.add(Expense(steps=steps))
        return covered


def delta_for(asked: float, samples: int) -> float:
    """At one over the number of samples, publishing one of them outright would be allowed."""
    return min(asked, 10.0 ** -math.ceil(math.log10(10 * max(1, samples))))


def planned_rounds(settings: Settings) -> int:
    """The coordinator cannot know how many real sites will share the rounds."""
    clients = settings.clients
    counted = clients.partition != "natural" and not clients.pooled and not settings.sites.exchange
    share = clients.per_round / clients.count if counted else 1
    return settings.privacy.planned_rounds or math.ceil(round(settings.rounds * share, 6))


def spent(books: Books) -> Guarantee:
    if not books.epsilon:
        return {}
    return {"weights": epsilon_of(books.budget.steps(), books.delta), "delta": books.delta}


def can_pay(books: Books, share: float, for_a_sum: bool) -> bool:
    if not books.epsilon:
        return not for_a_sum
    return books.covers((_sum if for_a_sum else _round)(books, share))


def pay_for_a_sum(books: Books, share: float) -> bool:
    return books.pay(_sum(books, share))


def pay_for_a_round(books: Books, share: float) -> Steps | None:
    """The steps to take, unless they would pass the budget. The share is for all planned rounds."""
    return steps if books.pay(steps := _round(books, share)) else None


def deviation(books: Books, share: float) -> float:
    return gaussian_noise(books.epsilon, books.delta, share)


def gaussian_noise(epsilon: float, delta: float, share: float) -> float:
    """The deviation, for a sum that one patient moves by at most 1."""
    return _noise(epsilon, delta, 1, 1) / math.sqrt(max(share, LEAST_SHARE))


def steps_of_a_round(settings: Settings, epsilon: float, delta: float, share: float) -> Steps:
    rate = settings.privacy.sample_rate
    count = max(1, round(settings.training.epochs / rate))
    rest = [Steps(gaussian_noise(epsilon, delta, 1 - share), 1, 1)] if share < 1 else []
    return Steps(_noise(epsilon, delta, rate, count * planned_rounds(settings), *rest), rate, count)


def epsilon_of(history: Sequence[Steps], delta: float) -> float:
    from opacus.accountants import RDPAccountant

    accountant = RDPAccountant()
    accountant.history = [(each.noise, each.sample_rate, each.count) for each in history]
    with warnings.catch_warnings(action="ignore"):  # that other orders might give a tighter bound
        return accountant.get_epsilon(delta, alphas=list(ORDERS))


def _round(books: Books, share: float) -> Steps:
    return steps_of_a_round(books.settings, books.epsilon, books.delta, share)


def _sum(books: Books, share: float) -> Steps:
    return Steps(deviation(books, share), sample_rate=1, count=1)


@cache
def _noise(epsilon: float, delta: float, sample_rate: float, count: int, *rest: Steps) -> float:
    from scipy.optimize import brentq  # slow to import, and most runs have no ε

    def excess(log_noise: float) -> float:
        return epsilon_of([Steps(math.exp(log_noise), sample_rate, count), *rest], delta) - epsilon

    least, most = map(math.log, NOISES)
    if excess(least) <= 0 or excess(most) >= 0:
        return NOISES[excess(least) > 0]
    return math.exp(brentq(excess, least, most, xtol=1e-5) + 1e-4)  # on the safe side of the root
