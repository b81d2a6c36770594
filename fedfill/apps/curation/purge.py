"""Erasing one client's captions, and all that was made from them, wherever a project has put them.

Every run is verified and searched before any is changed. In each, the record of the purge is
written first, and every later step can be repeated. So after a crash or a remote that was down,
the same command finishes the work.
"""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cache, partial

from fedfill.apps.curation import project_traces, sharing
from fedfill.apps.curation.repair import restore
from fedfill.apps.curation.traces import Traces
from fedfill.base.errors import InputError, require_known
from fedfill.base.slugs import slug
from fedfill.report.page import write_report
from fedfill.runs.aliases import Aliases
from fedfill.runs.changes import clients_ever
from fedfill.runs.copies import is_copy
from fedfill.runs.damage import find_faults, history_faults, refuse
from fedfill.runs.history.objects import md5
from fedfill.runs.history.outbox import Outbox
from fedfill.runs.history.pairing import claim_history, own_history
from fedfill.runs.history.project import Project
from fedfill.runs.history.repository import History, Version
from fedfill.runs.pool.bans import Purge, erased_files, erased_images
from fedfill.runs.run_folder import (
    BANS_FOLDER,
    HISTORY_FOLDER,
    PROMPTS_FILE,
    PURGES_FOLDER,
    RUN_FILE,
    RunFolder,
)
from fedfill.runs.versions import record
from fedfill.storage.lock import sole_writer

MERGED_PROMPTS = (
    "The model is itself a text. The merged prompts, and a client's own where nothing is merged,"
    " remain in the rounds, the checkpoints and model/, and may repeat the uploads word for word."
)
NOT_REACHED = "Not reached: exports, clones, and runs and reports outside the project."


@dataclass(frozen=True)
class PurgeReport:
    client: str
    images: list[str]  # of the run that was named
    checkpoints_influenced: list[int]  # likewise, by round; with the last, the exported model
    runs: dict[str, int | None]  # each with the images that it loses; None until it is unpacked
    reports: list[str]  # outside the runs. They are deleted
    remotes: list[str]
    project: str | None  # the DVC project around the run, whose cache and remotes were cleared
    remains: list[str]


@dataclass(frozen=True)
class _Job:
    folder: RunFolder
    traces: Traces
    purge: Purge

    @classmethod
    def plan(cls, folder: RunFolder, client: str, reason: str) -> "_Job":
        traces = Traces.find(folder, client)
        if folder.exists(key := _key(client)):
            return cls(folder, traces, folder.load(key, Purge))
        purge = Purge(
            after_round=folder.rounds_done(),
            reason="" if is_copy(folder) else reason,
            images=[each for ids in traces.images.values() for each in ids],
            client=client,
            first_round=traces.first_round,
            erased_files=sorted(_digests(traces)),
        )
        return cls(folder, traces, purge)

    @property
    def needed(self) -> bool:
        found = self.traces.records or self.traces.images
        return bool(found) or self.folder.exists(_key(self.purge.client))

    def erase(self) -> None:
        self.folder.save(_key(self.purge.client), self.purge)
        self.traces.erase()
        if self.folder.finished() and not is_copy(self.folder):
            write_report(self.folder)


def purge(folder: RunFolder, client: str, reason: str, dry_run: bool) -> PurgeReport:
    project = Project.around(folder)
    others, pages = project_traces.search(folder, project)
    with ExitStack() as locks:
        for run in (folder, *others):
            if not dry_run and not is_copy(run):
                locks.enter_context(sole_writer(run))
            _verify(run)
        require_known("client", client, clients_ever(folder))
        if not dry_run:
            others = _gather_histories(folder, others, project)
        bare = [run.url for run in others if _is_bare(run)]
        jobs = _plan([folder, *(run for run in others if run.url not in bare)], client, reason)
        names = {job.purge.client for job in jobs}
        pages = [page for page in pages if project_traces.shows(page.read_bytes(), names)]
        report = _describe(jobs, [str(page) for page in pages], project, bare)
        if not dry_run:
            steps: list[Callable[[], None]] = [job.erase for job in jobs]
            steps += [page.unlink for page in pages]
            steps += [partial(_erase_versions, job.folder) for job in jobs]
            steps += [partial(_erase_from, project, jobs, names)] if project else []
            _take_all(steps)
        return report


def _is_bare(run: RunFolder) -> bool:
    """`dvc checkout` has replaced this run, and only its history was set aside."""
    return run.names() == [HISTORY_FOLDER]


def _verify(run: RunFolder) -> None:
    """This changes nothing."""
    if _is_bare(run):
        history = History(run)
        history.require_readable()
        refuse(run, history_faults(run, history))
    else:
        history = own_history(run)
        refuse(run, find_faults(run, history) + history_faults(run, history))


def _gather_histories(
    folder: RunFolder, others: Sequence[RunFolder], project: Project | None
) -> list[RunFolder]:
    """Give each run its own history, and make a run of each history that is left over."""
    for run in (folder, *others):
        if run.exists(RUN_FILE):
            claim_history(run)
    runs, _ = project_traces.search(folder, project)
    for run in filter(_is_bare, runs):
        with (history := History(run)).writing():
            restore(run, history)
    return runs


def _plan(runs: Sequence[RunFolder], client: str, reason: str) -> list[_Job]:
    """The first run always gets a record. A shared copy may know the client by its alias."""
    aliases = {_data(run): Aliases.of(run)(client) for run in runs if client in clients_ever(run)}
    jobs = [
        _Job.plan(
            run, client if client in clients_ever(run) else aliases.get(_data(run), client), reason
        )
        for run in runs
    ]
    return [jobs[0], *(job for job in jobs[1:] if job.needed)]


def _describe(
    jobs: Sequence[_Job], pages: list[str], project: Project | None, bare: list[str]
) -> PurgeReport:
    own, last = jobs[0].purge, jobs[0].folder.rounds_done()
    remotes, theirs = list[str](), list[str]()
    for job in jobs:
        history = own_history(job.folder)
        remotes += Outbox.read(job.folder, history).remotes
        theirs += [remote.url for remote in history.remotes if remote.url not in remotes]
    remains = [MERGED_PROMPTS] * any(job.folder.record().kind == "system-prompt" for job in jobs)
    remains += [f"{url} is the remote of the run's author, and is not touched." for url in theirs]
    return PurgeReport(
        client=own.client,
        images=own.images,
        checkpoints_influenced=list(range(own.first_round or last + 1, last + 1)),
        runs={job.folder.url: len(job.purge.images) for job in jobs} | dict.fromkeys(bare),
        reports=pages,
        remotes=list(dict.fromkeys(remotes)),
        project=str(project.root) if project else None,
        remains=[*remains, NOT_REACHED],
    )


def _take_all(steps: Sequence[Callable[[], None]]) -> None:
    """One place that cannot be reached does not keep the others from being cleared."""
    failures = []
    for step in steps:
        try:
            step()
        except InputError as error:
            failures.append(error)
    if failures:
        raise InputError(f"The purge is not complete. {failures[0]}", failures[0].detail)


def _erase_versions(folder: RunFolder) -> None:
    history = History(folder)
    if not history.git.head():
        return
    with history.writing():
        outbox = Outbox.read(folder, history)
        outbox.save(folder)  # a missing one follows from the history, which is about to change
        _rewrite(folder, history)
        if sharing.own_remotes(history, outbox):
            sharing.send(folder, history, outbox, outbox.shared)


def _erase_from(project: Project, jobs: Sequence[_Job], names: set[str]) -> None:
    found = project_traces.in_old_versions(project, names)
    found |= {name for job in jobs for name in erased_files(job.folder)}
    project.erase(found - {name for job in jobs for name in _still_there(job.folder)})


def _still_there(folder: RunFolder) -> set[str]:
    return _digests(Traces(folder)) | {md5(folder.read(key)) for key in folder.files(BANS_FOLDER)}


def _rewrite(folder: RunFolder, history: History) -> None:
    stored_anew = cache(lambda path: history.objects.put(folder.read(path)))
    erased = erased_images(folder)

    def cleaned(version: Version) -> Version:
        holding_text = [
            path
            for path in version.listing
            if path.startswith(("pool/", f"{BANS_FOLDER}/")) or path.endswith(PROMPTS_FILE)
        ]
        listing = {path: name for path, name in version.listing.items() if path not in holding_text}
        listing |= {path: stored_anew(path) for path in holding_text if folder.exists(path)}
        return Version(listing, [each for each in version.members if each not in erased])

    history.rewrite(cleaned)
    record(folder, history)
    history.forget(history.objects.names() - history.names())


def _key(client: str) -> str:
    return f"{PURGES_FOLDER}/{slug(client)}.json"


def _data(folder: RunFolder) -> str:
    return folder.record().inputs["data"]


def _digests(traces: Traces) -> set[str]:
    return {md5(traces.folder.read(key)) for key in traces.files()}
