"""Whether the synthetic sums go into the head, by what clients' cross-validation shows of them."""

import math

from fedfill.engine.round import Round
from fedfill.methods.best.filling import ENOUGH
from fedfill.methods.best.records import Finding, Verdict, Weighed
from fedfill.methods.frozen.messages import BLENDED, REAL, SYNTHETIC, Trials
from fedfill.methods.frozen.steps import Evidence
from fedfill.methods.frozen.sums import Sums
from fedfill.methods.gpt_fl.steps import LEAST_DEVIATIONS
from fedfill.training.tally import bar_over_chance

CLEAR = 2  # standard errors
ABSENT_RECALL = 0.3  # of a class that has only synthetic samples; we have measured more
LEAST_SEPARATION = 4  # deviations, which is cautious as they have a long tail


def weigh(r: Round, evidence: Evidence | None) -> Evidence | None:
    if not evidence:
        return None
    names, real, drawn = r.run.data.classes.names, evidence.pooled.real, evidence.pooled.synthetic
    short = {
        n: count for n, count in zip(names, real.counts.tolist(), strict=True) if count < ENOUGH
    }
    if drawn:
        verdict = _judged(evidence.total, drawn, short)
    else:
        lacking: Finding = "none came" if r.settings.generates else "no generator"
        verdict = Verdict(finding=lacking if short else "not needed", short=short)
    r.draft.note(Weighed(synthetic=verdict))
    return evidence.among(BLENDED) if verdict.used else evidence


def _judged(trials: Trials, drawn: Sums, short: dict[str, int]) -> Verdict:
    """Where the scores cannot tell, they are used if a class is short, as measurements favour."""
    verdict = Verdict(finding="cannot tell", short=short, samples=drawn.count)
    if trials.count:
        (without, _), (blended, _) = trials.best(REAL), trials.best(BLENDED)
        before, after = trials.rights(without), trials.rights(blended)
        differing = before + after - 2 * trials.right[without, blended]
        variance = trials.balanced(differing / trials.seen) / trials.seen.count_nonzero()
        verdict.without, verdict.blended = (
            float(trials.balanced(before)),
            float(trials.balanced(after)),
        )
        verdict.margin = CLEAR * float(variance.sqrt())
        verdict.alone = float(trials.balanced(trials.rights(SYNTHETIC)))
    bar = bar_over_chance(trials.seen.tolist(), LEAST_DEVIATIONS) if trials.count else 1
    if not shows_classes(drawn) or (verdict.alone or 0) < bar < 1:
        verdict.finding = "useless"
    elif verdict.gain > verdict.margin:
        verdict.finding = "helped"
    elif verdict.gain + _unseen_gain(short, drawn) < -verdict.margin:
        verdict.finding = "hurt"
    elif not short:
        verdict.finding = "no gain"
    return verdict


def _unseen_gain(short: dict[str, int], drawn: Sums) -> float:
    """On classes that no client holds. Answering those at all costs the others a little."""
    absent = sum(not count for count in short.values())
    return ABSENT_RECALL * absent / max(1, len(drawn.counts) - absent)


def shows_classes(synthetic: Sums) -> bool:
    return _separation(synthetic) >= LEAST_SEPARATION


def _separation(sums: Sums) -> float:
    """By how many deviations the classes differ more than if labels had been dealt at random.

    This is Fisher's F on all features, which are worth fewer independent ones (Box, 1954).
    """
    classes, scatter = int(sums.counts.count_nonzero()), sums.scatter()
    if classes < 2 or not sums.freedom:
        return math.inf  # too few to tell
    distances = (sums.means - sums.features.sum(0) / sums.count).square().sum(1)
    between = (sums.counts * distances).sum()
    within = scatter.trace().clamp(min=1e-9)
    independent = (within**2 / scatter.square().sum().clamp(min=1e-18)).clamp(min=1)
    ratio = between / (classes - 1) / (within / sums.freedom)
    return float((ratio - 1) * ((classes - 1) * independent / 2).sqrt())
