"""Whether a stint's model replaces the standing one."""

from fedfill.engine import validation
from fedfill.engine.graph import Scheduler
from fedfill.engine.method import served_by
from fedfill.engine.promoted import copy_plug_ins, publish_standing
from fedfill.engine.rounds import after_the_rounds
from fedfill.engine.run import Run
from fedfill.engine.stopping import best_round
from fedfill.runs.gate import CANDIDATE, STANDING, comparison, not_finite_at, objection
from fedfill.runs.models import read_calibration
from fedfill.runs.run_folder import MODEL_FOLDER, VERDICT_FILE, RunFolder
from fedfill.runs.stints import Stint, Verdict, stint_file
from fedfill.runs.versions import checkpoint
from fedfill.storage.message import Message
from fedfill.training.aggregation import find_fault
from fedfill.training.refitting import never_answered, refitted
from fedfill.training.tally import site_metrics

NO_CHANGE = "No round changed the model."


def judge(run: Run, stint: Stint, scheduler: Scheduler) -> Verdict:
    """Have the clients score both models on what they hold back today. Nothing is written."""
    folder, number = run.folder, best_round(run)
    models = {CANDIDATE: served_by(run.settings, Message.from_bytes(checkpoint(folder, number)))}
    if run.start.checkpoint:
        standing = served_by(run.settings, Message.read(folder, run.start.checkpoint))
        classes = folder.record().classes_in(run.start.after_round or 0)
        models[STANDING] = refitted(standing, classes, run.classifier, never_answered)
    with after_the_rounds(run, scheduler) as r:
        tallies = validation.score_everywhere(r, models)
    rounds = folder.manifests()[stint.plan.first_round - 1 :]
    rule, took_part = run.settings.promotion, {n for each in rounds for n in each.validation}
    if all(each.skipped for each in rounds):
        fault: str | None = NO_CHANGE
    elif broken := find_fault(models[CANDIDATE], models[CANDIDATE]):
        fault = f"Its {broken}."
    else:
        needed = run.transport.quorum(of_all=True)
        fault = objection(tallies, rule, run.data.classes.names, needed, took_part)
    scored = {name: by_site for name, by_site in tallies.items() if not not_finite_at(by_site)}
    metrics = {name: site_metrics(by_site) for name, by_site in scored.items() if by_site}
    return Verdict(
        outcome="rejected" if fault else "promoted",
        reason=fault or comparison(tallies, rule.metric),
        last_round=folder.rounds_done(),
        model_round=number,
        metrics=metrics,
        tallies=scored,
        settings=run.settings.model_dump(mode="json"),
        calibration=read_calibration(folder / MODEL_FOLDER),
    )


def enact(folder: RunFolder, stint: Stint, verdict: Verdict) -> None:
    if verdict.outcome == "promoted" and verdict.model_round:
        folder.write(stint.checkpoint, checkpoint(folder, verdict.model_round))
        copy_plug_ins(folder / MODEL_FOLDER, folder / stint_file(stint.number, ""))
    folder.save(stint_file(stint.number, VERDICT_FILE), verdict)  # this is what promotes it
    publish_standing(folder)


def reject_untrained(folder: RunFolder, stint: Stint, why: str) -> None:
    """So that the next run begins a stint of its own, instead of resuming one that is spent."""
    changed = any(not each.skipped for each in folder.manifests()[stint.plan.first_round - 1 :])
    reason = why if changed else NO_CHANGE
    verdict = Verdict(outcome="rejected", reason=reason, last_round=folder.rounds_done())
    folder.save(stint_file(stint.number, VERDICT_FILE), verdict)


def abandon(folder: RunFolder, stint: Stint, reason: str) -> None:
    """Its finished rounds stay in the history."""
    verdict = Verdict(outcome="cancelled", reason=reason, last_round=folder.rounds_done())
    folder.save(stint_file(stint.number, VERDICT_FILE), verdict)
