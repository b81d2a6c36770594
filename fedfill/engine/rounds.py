"""What the engine does around a method's round: open it, then score, commit and version it."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from fedfill.base import incidents
from fedfill.base.hardware import release_threads
from fedfill.base.seeds import derive_seed
from fedfill.engine import deliveries, noised_scores, validation
from fedfill.engine.graph import Scheduler
from fedfill.engine.method import Method, method_of
from fedfill.engine.noised_scores import Rivals, Showing
from fedfill.engine.payload import Payload
from fedfill.engine.round import Round
from fedfill.engine.run import Run
from fedfill.engine.scoring import round_counts
from fedfill.engine.stopping import best_round
from fedfill.engine.validation import SERVED, Models
from fedfill.runs.pool.stock import take_stock
from fedfill.runs.records import RoundRecord, share_right
from fedfill.runs.run_folder import CHECKPOINT_FILE, round_file
from fedfill.runs.versions import checkpoint
from fedfill.settings import Settings
from fedfill.storage.message import Message
from fedfill.training import metrics
from fedfill.training.tally import NotFiniteError, Tallies

VERSION_SECONDS = 5


def play(run: Run, number: int, scheduler: Scheduler) -> None:
    method, r = method_of(run.settings), open_round(run, number, scheduler)
    state = method.round(r, r.given(_state_before(run, method, number)))
    served = r.step(evaluate, state)
    # A simulation with test data needs the counts only to stop early.
    counts_matter = method.serves_weights and (
        run.settings.sites.exchange or method.stopping(run).patience
    )
    if counts_matter and not validation.is_all_noised(r):
        scores = validation.score(r, served)
    else:
        scores = r.given({SERVED: {}})
        if counts_matter and (share := method.allotment(run).rounds / run.settings.rounds):
            r.step(note_noised_score, noised_scores.show(r, r.step(offer_model, served), share))
    r.step(version, r.step(commit, scores, r.graph.loose_ends()))
    r.graph.finish()


def open_round(run: Run, number: int, scheduler: Scheduler) -> Round:
    """Apply new bans and lifts to the pool, and draw the cohort."""
    # By this a later run sees that the round was interrupted.
    run.folder.write(round_file(number, "scratch/begun"), b"")
    ledger = run.ledger.advance(run.folder, number - 1)
    rewind_to = run.start.pool_round if number == run.start.first_round else None
    stock = take_stock(run.folder, ledger, rewind_to)
    cohort = run.transport.gather(number)
    if stock.returned:
        run.transport.give_back(deliveries.returning(run, stock.returned))
        cohort = run.transport.present()
    if not method_of(run.settings).needs_everyone(run, number):
        cohort = draw_cohort(cohort, run.settings, number)
    return Round(run, number, scheduler, cohort, stock)


@contextmanager
def after_the_rounds(run: Run, scheduler: Scheduler) -> Iterator[Round]:
    run.transport.gather(done := run.folder.rounds_done())
    r = Round(run, done, scheduler)
    try:
        yield r
    except Exception:
        r.graph.finish()  # it knows which failure came first
        raise
    else:
        r.graph.finish()
    finally:
        r.files.remove("scratch")


def draw_cohort(names: list[str], settings: Settings, number: int) -> list[str]:
    random = np.random.default_rng(derive_seed(settings.seed, number, "cohort"))
    size = min(settings.clients.per_round, len(names))
    return [names[index] for index in sorted(random.choice(len(names), size, replace=False))]


def evaluate(r: Round, state: Payload) -> Models | None:
    """Write the checkpoint, and test the model that it would export."""
    state.to_message().write(r.files, CHECKPOINT_FILE)
    if not (method := method_of(r.settings)).serves_weights:
        return None
    served = method.served(state)
    if (test := r.run.data.test) is not None:
        model = r.run.classifier.with_weights(served)
        if (tally := metrics.tally_on_all_cores(model, test)).unanswered:
            where = f"for {tally.unanswered:,} of {len(test):,} test samples"
            incidents.report(str(NotFiniteError.at(where)))
            return None
        r.draft.accuracy = tally.accuracy
    return Models(models={SERVED: served})


def offer_model(r: Round, served: Models | None) -> Rivals | None:
    return Rivals(models=served.models) if served else None


def note_noised_score(r: Round, showing: Showing | None) -> None:
    r.draft.noised_validation = showing.score(SERVED) if showing else None


def commit(r: Round, scores: Tallies, _all_else: None) -> None:
    draft, stock = r.draft, r.stock
    draft.validation |= round_counts(r.run, scores[SERVED])
    if r.settings.data.multi_label:
        draft.by_label = {name: scores[SERVED][name] for name in draft.validation}
    if draft.accuracy is None:
        draft.accuracy = share_right(draft.validation.values())
    curation = {
        "withdrawn": stock.newly_withdrawn,
        "restored": stock.restored,
        "returned": stock.returned,
        "bans": stock.new_bans,
        "size": len(stock.pool) + len(draft.pool.added) - len(draft.pool.dropped),
    }
    draft.pool, draft.privacy = (
        draft.pool.model_copy(update=curation),
        dict(sorted(draft.privacy.items())),
    )
    peak_memory, peak_gpu_memory = r.run.memory.take()
    manifest = RoundRecord(
        **vars(draft),
        round=r.number,
        cohort=r.cohort,
        secure=r.run.secure,
        seconds=time.time() - r.started,
        checkpoint=r.files.seal_of(CHECKPOINT_FILE),
        holdings=r.news,
        incidents=incidents.collect(),
        peak_memory=peak_memory,
        peak_gpu_memory=peak_gpu_memory,
    )
    r.run.folder.commit(manifest)
    r.files.remove("scratch")


def version(r: Round, _committed: None) -> None:
    """Tiny rounds get their versions several at a time."""
    if r.settings.subflows or r.run.versioned.due(VERSION_SECONDS):
        record_versions(r.run)


def record_versions(run: Run) -> None:
    run.keeper.keep(best_round(run))


def _state_before(run: Run, method: Method[Any], number: int) -> Payload:
    start, is_first = run.start, number == run.start.first_round
    after = start.after_round if is_first and start.after_round is not None else number - 1
    if not after:
        state: Payload = method.begin(run)
    else:
        if is_first and start.checkpoint:
            stored = Message.read(run.folder, start.checkpoint)
        elif after == number - 1:
            stored = Message.read(run.folder, round_file(after, CHECKPOINT_FILE))
        else:
            stored = Message.from_bytes(checkpoint(run.folder, after))
        state = method.state.from_message(stored)
        if (then := run.folder.record().classes_in(after)) != run.data.classes.names:
            state = method.refit(run, state, then)
    release_threads()  # the flow's own thread only waits from here on
    return state
