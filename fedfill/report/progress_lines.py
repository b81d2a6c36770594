"""A line per round. These go to an ordinary logger, which Prefect does not store."""

import logging

from fedfill.methods.generation.records import Details
from fedfill.storage.records import RoundRecord
from fedfill.storage.run_folder import RunFolder

logger = logging.getLogger(__name__)


def percent(value: float | None) -> str:
    return "n/a" if value is None else f"{value:.1%}"


def log_start(folder: RunFolder, done: int, rounds: int) -> None:
    if done == rounds:
        logger.info("All %d rounds in %s are already done.", rounds, folder.url)
    elif done:
        logger.info("Resuming %s after round %d.", folder.url, done)


def log_round(manifest: RoundRecord, rounds: int, noun: str) -> None:
    parts = [
        f"round {manifest.round:{len(str(rounds))}}/{rounds}",
        f"accuracy {percent(manifest.accuracy):>6}",
        f"{manifest.seconds:5.1f} s",
    ]
    details = Details.model_validate(manifest.details)
    if "supply" in manifest.details:
        supply = details.supply
        parts.append(f"drew {len(supply.drawn(manifest.round)):2}")
        parts.append(f"reused {len(supply.reused(manifest.round)):2}")
        parts.append(f"pool {manifest.pool.size}")
        if details.writing.by_template:
            parts.append(f"{details.writing.by_template} prompts from the template")
        if short := supply.by_prompt.count(None):
            parts.append(f"{short} images short")
    if merging := manifest.details.get("merging"):
        steps = [step for own in manifest.details["steps"].values() for step in own]
        parts += [f"kept {steps.count('accepted')} of {len(steps)} rewrites", f"merge: {merging}"]
    if details.rehearsal_kept is not None:
        parts.append(f"kept {details.rehearsal_kept:4.0%} of the rehearsal")
    if withdrawn := manifest.pool.withdrawn:
        parts.append(f"{len(withdrawn)} withdrawn")
    if details.warm_start:
        logger.info(details.warm_start.in_words(noun))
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
