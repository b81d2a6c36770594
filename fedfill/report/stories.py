"""What the report shows of the synthetic images."""

from dataclasses import dataclass

from fedfill.report.thumbnails import Preview
from fedfill.runs.pool.bans import erased_images
from fedfill.runs.pool.generation import Generated, Script
from fedfill.runs.pool.samples import read_samples
from fedfill.runs.run_folder import PROMPTS_FILE, RunFolder
from fedfill.synthesis.prompts.writing import Caption, Prompt

PROMPTS_SHOWN = 12


@dataclass(frozen=True)
class Story:
    """Part of one round's way from captions to pictures."""

    round: int
    captions: list[Caption]
    prompts: list[tuple[Prompt, Preview, bool]]  # and whether the sample was reused
    total: int


def read_stories(folder: RunFolder) -> list[Story]:
    """Of the first, the middle and the last round that has any samples."""
    rounds = [Generated.model_validate(manifest.details) for manifest in folder.manifests()]
    busy = [n for n, details in enumerate(rounds, start=1) if any(details.supply.by_prompt)]
    shown = sorted({busy[0], busy[len(busy) // 2], busy[-1]}) if busy else []
    erased = erased_images(folder)
    return [_story(folder, number, rounds[number - 1], erased) for number in shown]


def _story(folder: RunFolder, number: int, details: Generated, erased: set[str]) -> Story:
    script = folder.round(number).load(PROMPTS_FILE, Script)
    pairs = [
        (prompt, key)
        for prompt, key in zip(script.prompts, details.supply.by_prompt, strict=True)
        if prompt.text and key and key.id not in erased
    ]
    chosen = pairs[:: max(1, len(pairs) // PROMPTS_SHOWN)][:PROMPTS_SHOWN]
    samples = read_samples(folder, (key for _, key in chosen))
    prompts = [
        (prompt, Preview.of(sample), sample.round < number)
        for (prompt, _), sample in zip(chosen, samples, strict=True)
    ]
    return Story(number, script.captions, prompts, len(script.prompts))
