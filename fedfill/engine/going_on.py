"""A run goes on in its own folder after its data, its classes or its sites have changed.

It plays `rounds` more rounds from its last model, or from before a site that has left. The change
is recorded with the first of those, so a run that gets no further stays as it was.
"""

import logging
from collections.abc import Collection

from fedfill.engine.method import method_of
from fedfill.engine.run import Loaded, Run, Start
from fedfill.engine.stopping import reason_to_stop
from fedfill.runs.changes import influence_of, keep_model, last_kept_model
from fedfill.runs.history.pairing import own_history
from fedfill.runs.privacy.remainder import LEAST_LEFT, share_left, spent_before
from fedfill.runs.records import Change, RunRecord
from fedfill.runs.run_folder import MODEL_FOLDER, RunFolder
from fedfill.runs.usage import Usage
from fedfill.runs.versions import kept_checkpoints
from fedfill.settings import Settings

WITHOUT, EPSILON = "clients.without", "privacy.weights_epsilon"
# The settings and inputs that may change along with the data.
FOLLOWERS = frozenset(
    {"data", "classes", "generator", "rounds", "data.classes", "clients.per_round"}
    | {WITHOUT, EPSILON}
)

logger = logging.getLogger(__name__)


def is_due(folder: RunFolder, loaded: Loaded, now: RunRecord, changed: Collection[str]) -> bool:
    """Whether the data or the sites are others, and nothing else is.

    Real sites say so only once they have joined, and under an ε not at all.
    """
    signs = {"data", WITHOUT}
    signs |= {"clients.per_round", EPSILON} if loaded.settings.sites.exchange else set()
    if not changed or not FOLLOWERS.issuperset(changed):
        return False
    has_other_classes = {*folder.record().classes.names} != {*now.classes.names}
    return (has_other_classes or not signs.isdisjoint(changed)) and _is_related(folder, loaded)


def obstacle(folder: RunFolder, settings: Settings) -> str | None:
    """Why a run can only start anew."""
    if not method_of(settings).serves_weights:
        return f"{settings.method} cannot go on after a change"
    if settings.model.start_from and (sites := influence_of(folder, settings.clients.without)):
        return f"it started from another model, which may hold the influence of {min(sites)} too"
    return None


def lack_of_budget(folder: RunFolder, settings: Settings) -> str | None:
    first = folder.rounds_done() + 1
    if share_left(folder, settings, first) >= LEAST_LEFT:
        return None
    return (
        f"The run in {folder.url} cannot go on, as its clients have spent an ε of"
        f" {spent_before(folder, settings, first):.2f}, and {EPSILON} is"
        f" {settings.privacy.weights_epsilon:g}. That bounds all that is ever learnt from a"
        " patient, so going on needs a higher one. The run is left as it is."
    )


def is_outdated(run: Run) -> bool:
    """Whether a run that has no round left to play has reason for more."""
    settings, folder = run.settings, run.folder
    if (done := folder.rounds_done()) < run.last_round and not reason_to_stop(run):
        return False  # those rounds take the sites as they are
    if obstacle(folder, settings) or lack_of_budget(folder, settings):
        return False
    since = folder.manifests()[run.start.first_round - 1 :]
    if folder.record().changes and all(each.skipped for each in since):
        return True
    # A method with plug-ins takes such sites in without touching its model.
    if not settings.sites.exchange or method_of(settings).plug_ins:
        return False
    run.transport.gather(done)
    return run.transport.has_other_data()


def after_a_change(folder: RunFolder, loaded: Loaded, now: RunRecord) -> RunRecord:
    """The record of a run that goes on from its own exported model, which is kept."""
    rounds = folder.summary().get("rounds", folder.rounds_done())
    keep_model(folder / MODEL_FOLDER, folder, rounds)
    after = _round_to_go_on_from(folder, loaded.settings.clients.without)
    return revised(folder, loaded, now, after, last_kept_model(folder))


def revised(
    folder: RunFolder, loaded: Loaded, now: RunRecord, after: int, earlier_model: int | None
) -> RunRecord:
    """The record by which the next round goes on from the state after that round."""
    before, done = folder.record(), folder.rounds_done()
    if not done:
        return now.model_copy(update={"id": before.id})
    left = sorted(influence_of(folder, loaded.settings.clients.without))
    simulated = folder.holdings().keys() if loaded.data.clients else set[str]()
    rewinds = bool(left) and _has_shaped_the_pool(folder, loaded.settings)
    # A crash may have come between the record of a change and its first manifest.
    rewinds |= any(c.first_round > done and c.pool_round is not None for c in before.changes)
    change = Change(
        first_round=done + 1,
        after_round=after,
        pool_round=after if rewinds else None,
        classes=before.classes.names,
        left=left,
        gone=sorted(simulated - loaded.data.clients.keys() - {*left}),
        earlier_model=earlier_model,
    )
    if left:
        whence = f"round {after}" if after else "the start"
        logger.info("Leaving out %s, so the run goes back to %s.", ", ".join(left), whence)
    else:
        logger.info("The data or the sites have changed. The run goes on after round %d.", done)
    news = {key: getattr(now, key) for key in ("classes", "inputs", "images_skipped")}
    return before.model_copy(update=news | {"changes": [*before.changes, change]})


def start_for(folder: RunFolder, record: RunRecord, settings: Settings) -> Start:
    """For `fedfill run`, whose `rounds` count from the last change."""
    if not record.changes:
        return Start(apart_from=lists_to_heed(folder, record, settings))
    change = record.changes[-1]
    return Start(
        change.first_round,
        pool_round=change.pool_round,
        after_round=change.after_round,
        rounds_before=change.first_round - 1,
        decays_from=change.first_round,
        budget_left=max(share_left(folder, settings, change.first_round), LEAST_LEFT),
        apart_from=lists_to_heed(folder, record, settings),
    )


def lists_to_heed(folder: RunFolder, record: RunRecord, settings: Settings) -> dict[str, int]:
    """None for a model that begins again, which is to be that of a run without a past."""
    if not record.changes:
        return record.ancestors if settings.model.start_from else {}
    lineage = record.ancestors | {record.id: folder.whole_rounds() + 1}
    return lineage if record.changes[-1].after_round else {}


def _is_related(folder: RunFolder, loaded: Loaded) -> bool:
    """A data set with no class or no training sample in common is another study's."""
    record = folder.record()
    if bool(record.clients) != bool(loaded.data.clients):
        return False
    if {*record.classes.names}.isdisjoint(loaded.data.classes.names):
        return False
    uses = Usage.read(folder, {record.id: folder.whole_rounds() + 1})
    trained = {use.digest for use in uses if use.part == "train"}
    now = (own.train.digests.tolist() for own in loaded.data.clients.values())
    return not trained or not all(map(trained.isdisjoint, now))


def _round_to_go_on_from(folder: RunFolder, without: Collection[str]) -> int:
    """Of those whose checkpoint is at hand. 0 stands for the model before any round."""
    record = folder.record()
    kept = [n for n in kept_checkpoints(folder, own_history(folder)) if not record.is_undone(n)]
    latest = folder.summary()["model_round"] if folder.finished() else folder.rounds_done()
    if not (influence := influence_of(folder, without)):
        return latest if latest in kept else max(kept, default=0)
    starts = {change.first_round: change.after_round for change in record.changes}
    first = min(influence.values())
    return max((n for n in kept if n <= min(latest, starts.get(first, first - 1))), default=0)


def _has_shaped_the_pool(folder: RunFolder, settings: Settings) -> bool:
    """Whether a site can have. A gallery is nobody's, and would not give its pictures twice."""
    is_delivered = any(each.pool.delivered for each in folder.manifests())
    return is_delivered or settings.wants_captions or not settings.generator.gallery
