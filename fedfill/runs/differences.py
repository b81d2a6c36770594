"""summary.json's `change`, `started_from` and `comparison`, and how they are put in words."""

from typing import Literal

from pydantic import BaseModel

MOST_NAMED = 10


class Difference(BaseModel):
    """What has happened since the run's earlier model."""

    after_round: int  # whose model the run went on from; 0 if it began again
    rounds: int  # played since
    added: list[str]  # classes
    removed: list[str]
    left: list[str]  # sites whose influence is gone
    gone: list[str]  # simulated clients that are no longer in the data, and whose influence is not
    rounds_undone: int
    images_dropped: int  # synthetic ones
    earlier_model: str | None  # its folder, inside the run's

    def in_words(self, noun: str) -> str:
        rounds = _counted(self.rounds, "round")
        if self.left:
            whence = f"from round {self.after_round}" if self.after_round else "from the start"
            lost = _counted(self.rounds_undone, "round")
            if self.images_dropped:
                lost += f" and {_counted(self.images_dropped, f'synthetic {noun}')}"
            parts = [
                f"This model was made without {_some(self.left)}. That took {rounds} {whence}, and"
                f" undid {lost}. Earlier models, the history and any copies of them still hold"
                " that influence."
            ]
        else:
            parts = [f"The data or the sites changed, and the run went on for {rounds}."]
        if self.added:
            parts.append(f"New among its classes: {_some(self.added)}.")
        if self.removed:
            parts.append(f"No longer among its classes: {_some(self.removed)}.")
        if self.gone:
            parts.append(
                f"The data no longer has {_some(self.gone)}, but only `fedfill forget` makes sure"
                " that nothing learnt there is left."
            )
        if self.earlier_model:
            parts.append(f"The earlier model is in the run's {self.earlier_model}.")
        return " ".join(parts)


class StartedFrom(BaseModel):
    listed: bool  # whether what that model was trained on is known, and so kept out of all scores

    def in_words(self, noun: str, has_epsilon: bool) -> str:
        known = (
            f"The {noun}s that it was trained on count in no score."
            if self.listed
            else "What that was trained on is not known here, so the scores may be too high."
        )
        epsilon = " No ε here covers what that model has learnt." * has_epsilon
        return f"The run started from another model. {known}{epsilon}"


class Comparison(BaseModel):
    """With the earlier model, or else the one that the run started from."""

    count: int
    scored_on: Literal["test", "validation"]
    accuracy: float
    earlier_accuracy: float
    better: Literal["new", "earlier"] | None  # None if the difference may be chance
    p_value: float
    paired: bool  # if not, sites told only totals, and `p_value` is the highest that those allow
    shared_classes_only: bool
    unseen: bool  # whether it is known that neither was trained on these samples

    def in_words(self, noun: str) -> str:
        verdict = {"new": "beats", "earlier": "is worse than"}.get(
            self.better or "", "is not clearly better or worse than"
        )
        which = " of the classes that both know" * self.shared_classes_only
        chance = f"p {'=' if self.paired else '≤'} {self.p_value:.3f}"
        seen = "Neither was trained on them." if self.unseen else "Either may have seen some."
        return (
            f"On the same {self.count:,} {self.scored_on} {noun}s{which}, the new model {verdict}"
            f" the earlier one: {self.accuracy:.1%} against {self.earlier_accuracy:.1%}"
            f" ({'p < 0.001' if self.p_value < 0.001 else chance}). {seen}"
        )


class Differences(BaseModel):
    change: Difference | None = None
    started_from: StartedFrom | None = None
    comparison: Comparison | None = None

    def in_words(self, noun: str, has_epsilon: bool) -> list[str]:
        parts = (
            self.started_from and self.started_from.in_words(noun, has_epsilon),
            self.change and self.change.in_words(noun),
            self.comparison and self.comparison.in_words(noun),
        )
        return [part for part in parts if part]


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def _some(names: list[str]) -> str:
    more = len(names) - MOST_NAMED
    return ", ".join(names[:MOST_NAMED]) + (f" and {more} more" if more > 0 else "")
