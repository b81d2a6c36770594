"""Whether a stint's model replaces the standing one, and taking that back."""

from fedfill.curation.sharing import push_as_set
from fedfill.errors import InputError
from fedfill.federation.admission import make_ready
from fedfill.federation.run import Run
from fedfill.federation.sites import quorum
from fedfill.federation.stopping import best_round
from fedfill.methods import validation
from fedfill.methods.global_state import GlobalState
from fedfill.pool.versions import checkpoint, keep_versions
from fedfill.report.page import write_report
from fedfill.schedule.gate import CANDIDATE, STANDING, comparison, objection
from fedfill.schedule.stints import (
    ROLLBACK_FILE,
    Rollback,
    Stint,
    Verdict,
    good_stints,
    read_stints,
    stint_file,
)
from fedfill.settings.sharing import HistorySettings
from fedfill.storage.lock import sole_writer
from fedfill.storage.message import Message
from fedfill.storage.run_folder import (
    MODEL_FOLDER,
    PLUG_INS_FOLDER,
    PLUG_INS_INDEX,
    PROMOTED_FOLDER,
    VERDICT_FILE,
    RunFolder,
)
from fedfill.storage.store import Store
from fedfill.training.aggregation import find_fault
from fedfill.training.export import save_like
from fedfill.training.tally import site_metrics

NO_CHANGE = "No round changed the model."


def judge(run: Run, stint: Stint) -> Verdict:
    """Have the clients score both models on what they hold back today, and act on the counts."""
    folder, best = run.folder, best_round(run)
    states = {CANDIDATE: checkpoint(folder, best)}
    if run.start.checkpoint:
        states[STANDING] = folder.read_intact(run.start.checkpoint)
    models = {n: GlobalState.from_message(Message.from_bytes(s)).served for n, s in states.items()}
    tallies = validation.score_now(run, models)
    rounds = folder.manifests()[stint.plan.first_round - 1 :]
    rule, took_part = run.settings.promotion, {n for each in rounds for n in each.validation}
    if all(each.skipped for each in rounds):
        fault: str | None = NO_CHANGE
    elif broken := find_fault(models[CANDIDATE], models[CANDIDATE]):
        fault = f"Its {broken}."
    else:
        needed = quorum(run, of_all=True)
        fault = objection(tallies, rule, run.data.classes.names, needed, took_part)
    metrics = {name: site_metrics(by_site) for name, by_site in tallies.items() if by_site}
    verdict = Verdict(
        outcome="rejected" if fault else "promoted",
        reason=fault or comparison(tallies, rule.metric),
        last_round=folder.rounds_done(),
        model_round=best,
        metrics=metrics,
        tallies=tallies,
        settings=run.settings.model_dump(mode="json"),
    )
    if not fault:
        folder.write(stint.checkpoint, states[CANDIDATE])
        _copy_plug_ins(folder / MODEL_FOLDER, folder / stint_file(stint.number, ""))
    folder.save(stint_file(stint.number, VERDICT_FILE), verdict)  # this is what promotes it
    publish_standing(folder)
    return verdict


def reject_untrained(folder: RunFolder, stint: Stint) -> None:
    """So that the next run begins a stint of its own, instead of resuming one that is spent."""
    verdict = Verdict(outcome="rejected", reason=NO_CHANGE, last_round=folder.rounds_done())
    folder.save(stint_file(stint.number, VERDICT_FILE), verdict)


def abandon(folder: RunFolder, stint: Stint, reason: str) -> None:
    """Its finished rounds stay in the history."""
    verdict = Verdict(outcome="cancelled", reason=reason, last_round=folder.rounds_done())
    folder.save(stint_file(stint.number, VERDICT_FILE), verdict)


def roll_back(folder: RunFolder, reason: str, own: HistorySettings) -> Stint:
    """Put the model before the standing one back in its place, and return that one's stint.

    Only this machine's `own` settings say where to push. The folder's may be a colleague's.
    """
    with sole_writer(folder):
        make_ready(folder)
        good = good_stints(read_stints(folder))
        if len(good) < 2:
            raise InputError(f"{folder.url} has no earlier promoted model to go back to.")
        folder.save(stint_file(good[-1].number, ROLLBACK_FILE), Rollback(reason=reason))
        publish_standing(folder)
        if folder.finished():
            write_report(folder)
        keep_versions(folder, folder.settings().history)
        push_as_set(folder, own)
        return good[-2]


def publish_standing(folder: RunFolder) -> None:
    """Bring promoted/ into line with the verdicts."""
    for stint in good_stints(read_stints(folder))[-1:]:
        weights = GlobalState.from_message(Message.read(folder, stint.checkpoint)).served
        promoted = folder / PROMOTED_FOLDER
        save_like(folder / MODEL_FOLDER, weights, promoted)
        _copy_plug_ins(folder / stint_file(stint.number, ""), promoted)


def _copy_plug_ins(source: Store, target: Store) -> None:
    source, target = source / PLUG_INS_FOLDER, target / PLUG_INS_FOLDER
    names = source.names()
    for name in sorted(names, key=PLUG_INS_INDEX.__eq__):  # the index last
        target.write(name, source.read(name))
    for name in set(target.names()) - set(names):
        target.discard(name)
