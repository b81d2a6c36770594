"""What generation has cost, and what the budgets still allow."""

import math
from dataclasses import dataclass
from typing import Self

from fedfill.settings import Settings
from fedfill.synthesis.language.model import Usage


@dataclass(frozen=True)
class Spending:
    images: int = 0  # asked for, whether or not they were any good
    tokens: int = 0
    seconds: float = 0
    out_of_tokens: bool = False  # the next request might have cost more than was left

    @classmethod
    def on_prompts(cls, tally: Usage) -> Self:
        tokens = tally.input_tokens + tally.output_tokens
        return cls(tokens=tokens, out_of_tokens=tally.out_of_tokens)

    def plus(self, other: "Spending") -> "Spending":
        return Spending(
            self.images + other.images,
            self.tokens + other.tokens,
            self.seconds + other.seconds,
            self.out_of_tokens or other.out_of_tokens,
        )

    def money(self, settings: Settings) -> float:
        per_image = settings.generator.price_per_image or 0
        return self.images * per_image + self.tokens * _per_token(settings)

    def images_left(self, settings: Settings) -> int | None:
        return min(self._images_left(settings).values(), default=None)

    def tokens_left(self, settings: Settings) -> int | None:
        return min(self._tokens_left(settings).values(), default=None)

    def exhausted(self, settings: Settings) -> str | None:
        """The name of a budget that allows no more generation."""
        images, tokens = self._images_left(settings), self._tokens_left(settings)
        spent = [name for name, left in (*images.items(), *tokens.items()) if not left]
        if self.out_of_tokens and tokens:
            spent.append(min(tokens, key=tokens.__getitem__))
        if (most := settings.budget.max_seconds) is not None and self.seconds >= most:
            spent.append("max_seconds")
        return spent[0] if spent else None

    def _images_left(self, settings: Settings) -> dict[str, int]:
        return self._left(settings, "max_images", self.images, settings.generator.price_per_image)

    def _tokens_left(self, settings: Settings) -> dict[str, int]:
        return self._left(settings, "max_tokens", self.tokens, _per_token(settings))

    def _left(
        self, settings: Settings, name: str, used: int, price: float | None
    ) -> dict[str, int]:
        """How many more of a thing each budget that limits it allows."""
        left = {}
        if (most := getattr(settings.budget, name)) is not None:
            left[name] = max(0, most - used)
        if price and (money := settings.budget.max_money) is not None:
            # Rounded first, so that 0.3 buys three at 0.1.
            left["max_money"] = max(0, math.floor(round((money - self.money(settings)) / price, 6)))
        return left


def _per_token(settings: Settings) -> float:
    return (settings.prompts.price_per_million_tokens or 0) / 1e6
