"""Checking a whole run, and repairing what the history, the folder or a new start can give back."""

from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from fedfill.apps.curation.repair import Mender, in_order
from fedfill.base.errors import InputError
from fedfill.engine.promoted import publish_standing
from fedfill.report.page import write_report
from fedfill.runs.damage import (
    RESULTS,
    Fault,
    damaged,
    find_faults,
    history_faults,
    older_checkpoints,
    recorded_files,
)
from fedfill.runs.history import publishing
from fedfill.runs.history.bundle import BUNDLE_FILE
from fedfill.runs.history.objects import POINTER_FILE, md5
from fedfill.runs.history.pairing import claim_history, no_history, own_history
from fedfill.runs.history.repository import CONFIG_FILE, History, Version, tag
from fedfill.runs.run_folder import (
    CHECKPOINT_FILE,
    HISTORY_FOLDER,
    MODEL_FOLDER,
    PROMOTED_FOLDER,
    REPORT_FILE,
    RUN_FILE,
    SUMMARY_FILE,
    RunFolder,
)
from fedfill.runs.usage import USAGE_FOLDER
from fedfill.runs.versions import record
from fedfill.storage import seal
from fedfill.storage.lock import sole_writer
from fedfill.storage.store import DamagedError, Store


@dataclass
class Findings:
    faults: list[Fault]  # those that are left
    repaired: dict[str, str] = field(default_factory=dict)  # by path, what was done
    set_aside: str | None = None  # the folder of what was replaced


def verify(folder: RunFolder) -> Findings:
    if not folder.exists(RUN_FILE) and not folder.has_traces_of_a_run():
        folder.record()
    try:
        history = own_history(folder)
        faults = find_faults(folder, history)
        faults += _setup_faults(history) or history_faults(folder, history)
    except DamagedError as error:
        faults = [*find_faults(folder, no_history(folder)), damaged(HISTORY_FOLDER, error)]
    if not faults and folder.finished() and not folder.exists(REPORT_FILE):
        faults.append(Fault(REPORT_FILE))
    return Findings(faults)


def _setup_faults(history: History) -> list[Fault]:
    """In the files that say where a history's remotes are, and what they have got."""
    faults = []
    for name in (history.place / ".dvc").names():
        key = f".dvc/{name}"
        try:
            if key == CONFIG_FILE and not history.is_configured_as_recorded():
                history.remotes  # noqa: B018
            elif name.endswith(".json"):
                history.place.read_json(key)
        except InputError as error:
            faults.append(damaged(f"{HISTORY_FOLDER}/{key}", error.detail.partition("\n")[0]))
    return faults


def repair(folder: RunFolder) -> Findings:
    found = {fault.path for fault in verify(folder).faults}
    with sole_writer(folder):
        history = no_history(folder)
        with suppress(DamagedError):  # its latest version may be whole although an older is not
            claim_history(folder)
            history = History(folder)
        mender = Mender(folder, history)
        repaired = {}
        for fault in _setup_faults(history):
            mender.set_aside(fault.path)
            history.git.check_out()
            repaired[fault.path] = "made again from the history's latest version"
        repaired |= _mend_folder(folder, history, mender)
        if not find_faults(folder, history):
            if HISTORY_FOLDER in found:
                _rebuild_history(folder, mender.aside / HISTORY_FOLDER)
                repaired[HISTORY_FOLDER] = "rebuilt from the folder"
            repaired |= _mend_history(folder, History(folder), mender)
            if folder.finished():
                write_report(folder)
                repaired |= {REPORT_FILE: "written anew"} if REPORT_FILE in found else {}
        set_aside = mender.aside.url if mender.aside.files() else None
        return Findings(verify(folder).faults, repaired, set_aside)


def _mend_folder(folder: RunFolder, history: History, mender: Mender) -> dict[str, str]:
    repaired: dict[str, str] = {}
    copies = older_checkpoints(folder, history) | recorded_files(folder, history)
    wanted = {fault.path for fault in find_faults(folder, history)}
    if any(key.startswith(RESULTS) for key in wanted):  # they fit only as a set
        wanted |= {key for key in copies if key.startswith(RESULTS)}
    if wanted:
        folder.make_private()
    for key in in_order(wanted & copies.keys()):
        with suppress(DamagedError):  # it stays among the faults
            if mender.put_back(key, copies[key]):
                repaired[key] = "restored from the history"
    for fault in find_faults(folder, history):
        if not (outcome := _without(fault)) or not folder.exists(RUN_FILE):
            continue
        mender.set_aside(fault.path)
        repaired[fault.path] = outcome
        if fault.path.startswith(RESULTS):
            mender.set_aside(SUMMARY_FILE)  # which makes the run unfinished
    if any(key.startswith(f"{PROMOTED_FOLDER}/") for key in wanted):
        with suppress(DamagedError):
            publish_standing(folder)
    return repaired


def _without(fault: Fault) -> str | None:
    """What follows if the file goes, where a run can go on without it."""
    if fault.expendable:
        return "taken out, and made again when it is needed"
    if fault.path.startswith((SUMMARY_FILE, f"{MODEL_FOLDER}/")):
        return "taken out; the run's command exports the model and the summary again"
    if fault.path.startswith(f"{PROMOTED_FOLDER}/"):
        return "written anew from its stint"
    if fault.path.startswith(f"{USAGE_FOLDER}/"):
        return "taken out; the run's command lists the data that it has then"
    if fault.path.startswith("clients/") and fault.path.split("/")[2] == "memory":
        return "taken out; what clients remember between rounds begins afresh"
    return None


def _mend_history(folder: RunFolder, history: History, mender: Mender) -> dict[str, str]:
    if not (faults := history_faults(folder, history)):
        return {}
    repaired, lost = {}, set()
    in_folder = older_checkpoints(folder, history) | recorded_files(folder, history)
    keys = {name: key for key, name in in_folder.items()}
    with history.writing():
        for fault in faults:
            name = "".join(fault.path.split("/")[-2:])
            mender.set_aside(fault.path)
            if name in keys and md5(content := folder.read(keys[name])) == name:
                history.objects.put(content)
                repaired[fault.path] = f"restored from {keys[name]}"
                continue
            try:
                history.fetch(name, fault.path)
                repaired[fault.path] = "restored from a remote"
            except DamagedError:
                lost.add(name)
                repaired[fault.path] = f"lost, and taken out of its versions. {fault.cause}"
        paths = history.contents()
        if any(paths[name] != CHECKPOINT_FILE for name in lost):  # those count as expired
            history.rewrite(
                lambda old: Version(
                    {key: name for key, name in old.listing.items() if name not in lost},
                    old.members,
                )
            )
            record(folder, history)
    return repaired


def _rebuild_history(folder: RunFolder, aside: Store) -> None:
    """New commits over the same files. Only Git's part is set aside."""
    place, origin, known = folder / HISTORY_FOLDER, None, {}
    refs = (publishing.PUBLISHED, publishing.INCOMING)
    seen = {ref: place.read(f".git/{ref}") for ref in refs if place.exists(f".git/{ref}")}
    with suppress(InputError):
        old = History(folder)
        origin = publishing.origin(old.git)
        for number in range(1, folder.rounds_done() + 1):
            with suppress(InputError):
                known[number] = old.outputs(tag(number)).get(CHECKPOINT_FILE, "")
    for key in filter(place.exists, (BUNDLE_FILE, POINTER_FILE)):
        aside.write(key, place.read(key))
        place.discard(key)
    if not folder.s3 and place.exists(".git"):
        Path(aside.url).mkdir(parents=True, exist_ok=True)
        Path(place.url, ".git").rename(Path(aside.url, "git"))
    history = History(folder)
    with history.writing():
        if origin:
            publishing.set_origin(history.git, origin)
        # A push replaces only commits that this history is known to have put there.
        for ref, commit in seen.items():
            with suppress(InputError, ValueError):
                tip = bytes.fromhex(commit.decode()).hex()
                history.git("fetch", "--quiet", "--no-tags", "origin", f"+{tip}:{ref}")
        record(folder, history, known | _checkpoints_by_seal(folder, history))


def _checkpoints_by_seal(folder: RunFolder, history: History) -> dict[int, str]:
    contents = ((name, history.objects.get(name)) for name in history.objects.names())
    names = {seal.seal_of(content): name for name, content in contents if content}
    seals = {each.round: each.checkpoint for each in folder.manifests() if each.checkpoint}
    return {number: names[each] for number, each in seals.items() if each in names}
