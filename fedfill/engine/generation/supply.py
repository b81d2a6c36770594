"""Writing a round's prompts and drawing its pictures."""

import time
from collections import Counter
from collections.abc import Sequence

from fedfill.base.model_files import deferrable
from fedfill.engine.generation.spending import spending_before
from fedfill.engine.round import Round
from fedfill.engine.run import Loaded
from fedfill.runs.pool.bans import prompt_digest
from fedfill.runs.pool.generation import Generated, Script, Supply, ordered_until
from fedfill.runs.pool.samples import Sample, SampleKey, write_samples
from fedfill.runs.run_folder import CACHE_FOLDER
from fedfill.synthesis.budget import Spending
from fedfill.synthesis.cache import Batch, Cache
from fedfill.synthesis.generators.drawing import Drawing, Ordering
from fedfill.synthesis.naming import ClassFinder
from fedfill.synthesis.prompts.writing import Answer, Caption, Prompting, PromptWriter


def prepare(run: Loaded) -> dict[str, str]:
    """Load every model now, so that a missing one stops the run before round 1."""
    settings, backends, generator = run.settings, run.backends, None
    if settings.reads("prompts.writer"):
        with deferrable():
            _ = backends.writer  # first, as a missing key is the quickest fault to find
    with deferrable():
        generator = backends.generator.origin.revision
    if settings.wants_captions and not settings.sites.exchange:
        with deferrable():
            _ = backends.scorer if settings.privacy.captions_epsilon else backends.captioner
        if not settings.privacy.captions_epsilon:
            with deferrable():
                _ = backends.caption_filter
    return {"generator": generator or ""}


def write_script(
    r: Round,
    writer: PromptWriter | None,
    labels: Sequence[str],
    count: int,
    captions: list[Caption],
    echo: bool = False,
) -> Script:
    run, banned = r.run, r.stock.banned_prompts
    spent = spending_before(r).plus(Spending(seconds=time.time() - r.started))
    prompting = Prompting(
        writer,
        run.settings.prompts,
        ClassFinder(run.data.classes),
        Cache(run.folder / CACHE_FOLDER / "prompts", Batch[Answer], r.number),
        banned=lambda text: prompt_digest(text) in banned,
        max_tokens=spent.tokens_left(run.settings),
        echo=echo,
    )
    labels = [] if spent.exhausted(run.settings) else labels
    prompts, tally = prompting.write(labels, count, captions, run.settings.seed, r.number)
    return Script(captions=captions, prompts=prompts, tally=tally)


def draw_missing(
    r: Round, script: Script, keys: list[SampleKey | None], guidance: Sequence[float] = ()
) -> Supply:
    """Draw for each prompt that has no key yet, and write the round's pool file."""
    run, prompts = r.run, script.prompts
    ordered = Counter(ordered_until(run.folder, r.number - 1))
    left = spending_before(r).plus(Spending.on_prompts(script.tally)).images_left(run.settings)
    unmatched = [position for position, key in enumerate(keys) if key is None]
    ordering = Ordering(
        run.backends.generator,
        ClassFinder(run.data.classes),
        Cache(r.scratch / "drawings", Batch[Drawing], r.number),
        run.settings.generator.attempts,
        None if left is None else ordered.total() + left,
        ordered,
        guidance=guidance,
    )
    samples, kind, origin = [], run.settings.data.kind, ordering.generator.origin
    drawn = ordering.draw([prompts[position] for position in unmatched], r.seed("images"))
    for index, (order, drawing) in drawn.items():
        position = unmatched[index]
        sample = Sample.of(drawing, kind, prompts[position], order, origin, r.number)
        keys[position] = SampleKey(id=sample.id, label=sample.label, round=r.number)
        samples.append(sample)
    if samples:
        write_samples(run.folder, r.number, samples, kind)
    supply = Supply(by_prompt=keys, faults=ordering.faults, ordered=ordering.ordered)
    r.draft.note(Generated(writing=script.tally, supply=supply))
    return supply
