"""What a model must show, on the sites' validation counts, to be promoted."""

import math
from collections.abc import Collection, Mapping, Sequence
from statistics import NormalDist

from fedfill.settings.federation import PromotionSettings
from fedfill.training.tally import Tallies, Tally, bar_over_chance, site_metrics, sites_in

CANDIDATE, STANDING = "candidate", "standing"

LEAST_DEVIATIONS = 2  # above chance
ENOUGH_IMAGES = 5  # of a class or a site, for its score to mean something on its own
LEAST_LOST = 3  # images; fewer come and go between any two models
LEAST_FALL = 0.1
FALSE_ALARMS = 0.05  # the chance that noise alone looks like a fall, among all classes or all sites
MOST_NAMED = 5

# By class or by site: images right, and images seen.
Counts = Mapping[str, tuple[int, int]]


def objection(
    tallies: Tallies,
    rule: PromotionSettings,
    classes: Sequence[str],
    quorum: int,
    took_part: Collection[str],
) -> str | None:
    """Why the candidate must not be promoted."""
    candidate = tallies[CANDIDATE]
    if not candidate:
        return (
            "No site gave validation counts. A site withholds them where it has too few images,"
            " and under an ε unless its policy sets privacy.validation_counts."
        )
    if failing := not_finite_at(candidate):
        return f"Its outputs are not finite at {_listed(failing)}."
    if (scorers := len(sites_in(candidate))) < quorum:
        return f"Only {scorers} of the sites scored it, and clients.quorum asks for {quorum}."
    if rule.floor and (silent := sorted(sites_in(took_part) - candidate.keys())):
        return f"The floor could not be checked at {', '.join(silent)}."
    if low := [f"{n} ({t.accuracy:.1%})" for n, t in candidate.items() if t.accuracy < rule.floor]:
        return f"It is below the floor of {rule.floor:.1%} at {', '.join(low)}."
    if STANDING in tallies:  # what that gives no answer for counts against it
        fault = _regression(tallies, rule, classes)
        return fault or _guessing(Tally.total(candidate.values()))
    return _guessing(Tally.total(candidate.values())) or _blind_spot(candidate, classes)


def not_finite_at(by_site: Mapping[str, Tally]) -> list[str]:
    return [name for name, tally in by_site.items() if tally.unanswered]


def comparison(tallies: Tallies, metric: str) -> str:
    scores = {name: site_metrics(by_site)[metric] for name, by_site in tallies.items()}
    own = f"Its {metric.replace('_', ' ')} is {scores[CANDIDATE]:.1%}"
    if STANDING not in scores:
        return f"{own}, and no model was standing."
    if failing := not_finite_at(tallies[STANDING]):
        return f"{own}, and the standing model's outputs are not finite at {_listed(failing)}."
    return f"{own}, against {scores[STANDING]:.1%} for the standing model."


def _guessing(total: Tally) -> str | None:
    """By balanced accuracy, on which always naming the commonest class scores as chance does."""
    count = total.samples.seen
    if total.whole:
        sides = [n for seen in total.seen if 0 < seen < count for n in (seen, count - seen)]
        chance, guess = 0.5, "never naming a label"
    else:
        sides = [seen for seen in total.seen if seen]
        chance, guess = 1 / len(sides), "always naming one class"
    if len(sides) < 2:
        return "The validation images are all of one class, so they cannot tell it from a guess."
    if (needed := bar_over_chance(sides, LEAST_DEVIATIONS, chance)) > 1:
        return f"Too few validation images to tell it from a guess: {count} in all."
    if total.balanced_accuracy >= needed:
        return None
    return (
        f"It is not clearly better than chance. Its balanced accuracy is"
        f" {total.balanced_accuracy:.1%}, where {guess} gives {chance:.1%},"
        f" and on {count} validation images it needs {needed:.1%}."
    )


def _blind_spot(by_site: Mapping[str, Tally], classes: Sequence[str]) -> str | None:
    for what, counts in _breakdowns(by_site, classes).items():
        missed = [
            f"{name} (0 of {seen})"
            for name, (right, seen) in counts.items()
            if not right and seen >= ENOUGH_IMAGES
        ]
        if missed:
            return f"It gets nothing right of a {what}: {_listed(missed)}."
    return None


def _regression(tallies: Tallies, rule: PromotionSettings, classes: Sequence[str]) -> str | None:
    own, standing = (site_metrics(tallies[name])[rule.metric] for name in (CANDIDATE, STANDING))
    if own < standing:
        return comparison(tallies, rule.metric)
    now, before = (_breakdowns(tallies[name], classes) for name in (CANDIDATE, STANDING))
    for what in now:
        if lost := _lost(now[what], before[what]):
            return f"It has lost ground on a {what}: {_listed(lost)}."
    return None


def _lost(now: Counts, before: Counts) -> list[str]:
    """Those that it no longer gets at all, or that fell by more than noise would explain.

    One that only gave way to a weaker one is not lost: it must have halved, or have sunk below the
    standing model's weakest. Otherwise no model could ever mend a lopsided one.
    """
    deviations, lost = NormalDist().inv_cdf(1 - FALSE_ALARMS / max(2, len(now))), []
    weakest = min((r / s for r, s in before.values() if s >= ENOUGH_IMAGES), default=0)
    for name, (right, seen) in now.items():
        had = min(before[name][0], seen)
        if (fall := had - right) < LEAST_LOST:
            continue
        mean = (had + right) / (2 * seen)
        beyond_noise = fall > deviations * math.sqrt(2 * seen * mean * (1 - mean))
        serious = right <= had / 2 or (fall >= LEAST_FALL * seen and right / seen < weakest)
        if not right or (beyond_noise and serious):
            lost.append(f"{name} ({right} of {seen} right, against {had} for the standing model)")
    return lost


def _breakdowns(by_site: Mapping[str, Tally], classes: Sequence[str]) -> dict[str, Counts]:
    total = Tally.total(by_site.values())
    by_class = dict(zip(classes, zip(total.right, total.seen, strict=True), strict=True))
    if not total.whole:
        return {"class": by_class, "site": {name: own.counts for name, own in by_site.items()}}
    # With many labels, even a good model may get few samples wholly right.
    lacking = dict(zip((f"no {name}" for name in classes), total.absences, strict=True))
    found = {name: (sum(own.right), sum(own.seen)) for name, own in by_site.items()}
    return {"class": by_class | lacking, "site": found}


def _listed(items: Sequence[str]) -> str:
    more = f" and {len(items) - MOST_NAMED} more" if len(items) > MOST_NAMED else ""
    return ", ".join(items[:MOST_NAMED]) + more
