"""What the log says of each round."""

import logging

from fedfill.engine.method import method_of, presentations
from fedfill.engine.presentation import percent
from fedfill.engine.run import Run
from fedfill.modalities.registry import MODALITIES
from fedfill.runs.pool.generation import Generated
from fedfill.runs.records import RoundRecord

logger = logging.getLogger(__name__)


def log_start(run: Run) -> None:
    folder, done = run.folder, run.folder.rounds_done()
    if done == run.last_round:
        logger.info("All %d rounds in %s are already done.", done, folder.url)
    elif done >= folder.record().begun:
        logger.info("Resuming %s after round %d.", folder.url, done)


def tests_each_round(run: Run) -> bool:
    """If not, a manifest's accuracy is that on validation data."""
    return run.data.test is not None and method_of(run.settings).serves_weights


def headline(run: Run, manifest: RoundRecord) -> str:
    """It names nobody, so Prefect may store it."""
    rounds = run.last_round
    scores = {"test": manifest.accuracy if tests_each_round(run) else None}
    scores["validation"] = manifest.validation_accuracy
    said = [
        f"{on} accuracy {percent(share):>6}" for on, share in scores.items() if share is not None
    ]
    number = f"round {manifest.round:{len(str(rounds))}}/{rounds}"
    return "  ".join([number, *(said or ["no score"]), f"{manifest.seconds:5.1f} s"])


def log_round(run: Run, manifest: RoundRecord) -> None:
    parts, own = [headline(run, manifest)], presentations(run.settings)
    if manifest.training_loss is not None:
        parts.append(f"loss {manifest.training_loss:.3f}")
    details = Generated.model_validate(manifest.details)
    if "supply" in manifest.details:
        supply = details.supply
        parts.append(f"drew {len(supply.drawn(manifest.round)):2}")
        parts.append(f"reused {len(supply.reused(manifest.round)):2}")
        parts.append(f"pool {manifest.pool.size}")
        if details.writing.by_template:
            parts.append(f"{details.writing.by_template} prompts from the template")
        if short := supply.by_prompt.count(None):
            parts.append(f"{short} images short")
    parts += [part for each in own for part in each.progress(manifest)]
    if withdrawn := manifest.pool.withdrawn:
        parts.append(f"{len(withdrawn)} withdrawn")
    if returned := manifest.pool.returned:
        parts.append(f"{len(returned)} returned")
    noun = MODALITIES[run.settings.data.kind].noun
    for line in (line for each in own for line in each.news(manifest, noun)):
        logger.info(line)
    logger.info("  ".join(parts))
    for note in _left_out(manifest):  # incidents were logged as they happened
        logger.warning(note)


def round_notes(manifest: RoundRecord) -> list[str]:
    return [f"Round {manifest.round}: {each}" for each in manifest.incidents] + _left_out(manifest)


def _left_out(manifest: RoundRecord) -> list[str]:
    notes = [
        f"Round {manifest.round} left out {client}: {reason}."
        for client, reason in manifest.excluded.items()
    ]
    if manifest.skipped:
        notes.append(f"Round {manifest.round} was skipped: too few updates were usable.")
    return notes
