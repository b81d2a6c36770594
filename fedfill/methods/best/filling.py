"""On a frozen backbone: draw for the classes that are short of real samples, and sum those too."""

from collections.abc import Mapping, Sequence

from fedfill.engine import validation
from fedfill.engine.generation import captions
from fedfill.engine.generation.captions import Summary
from fedfill.engine.graph import Handle
from fedfill.engine.payload import Empty
from fedfill.engine.round import Round, named
from fedfill.methods import gpt_fl
from fedfill.methods.frozen.messages import Pooled
from fedfill.methods.gpt_fl import steps
from fedfill.methods.gpt_fl.settings import WarmStartSettings
from fedfill.runs.pool.generation import Script
from fedfill.runs.pool.samples import SampleKey
from fedfill.settings import Settings

ENOUGH = 100  # real samples of a class, past which synthetic ones were not seen to add anything
SAMPLE = 20  # of such a class, to learn how synthetic samples differ from real ones


def wanted(settings: Settings, counts: Sequence[int]) -> list[int]:
    """By class. Where none is short, only a gallery is tried, as that costs nothing."""
    if not settings.generates or (min(counts) >= ENOUGH and not settings.generator.gallery):
        return [0] * len(counts)
    shares = steps.shares(settings.section(WarmStartSettings).images, len(counts))
    return [
        most if n < ENOUGH else min(most, SAMPLE) for n, most in zip(counts, shares, strict=True)
    ]


def fill(r: Round, pooled: Handle[Pooled | None]) -> Handle[Pooled | None]:
    return r.step(add_sums, pooled, draw(r, r.step(shortfall, pooled)))


def draw(r: Round, order: Handle[list[int]]) -> Handle[list[SampleKey]]:
    captioned = captions.not_purged(r, validation.panel(r) if gpt_fl.captioned(r.settings) else ())
    if_any = Handle(lambda: Empty() if any(order.peek()) else None, order.tasks)
    return r.step(steps.generate, r.step(prompt, order, r.ask(steps.DESCRIBE, captioned, if_any)))


def shortfall(r: Round, pooled: Pooled | None) -> list[int]:
    return _missing(r, pooled.real.counts.tolist()) if pooled else []


@named("shortfall")
def shortfall_of_all(r: Round) -> list[int]:
    """As if no client held any sample, so that no count shapes what is drawn."""
    return _missing(r, [0] * len(r.run.data.classes))


def _missing(r: Round, counts: list[int]) -> list[int]:
    return steps.missing(r, wanted(r.settings, counts))


def prompt(r: Round, order: list[int], summaries: Mapping[str, Summary]) -> Script | None:
    return steps.script_for(r, summaries, order) if any(order) else None


@named("sum synthetic")
def add_sums(r: Round, pooled: Pooled | None, samples: list[SampleKey]) -> Pooled | None:
    return Pooled.of(pooled.real, steps.sums_of_pool(r, samples)) if pooled and samples else pooled
