"""Finding what is missing or damaged in a run folder. Nothing here changes it."""

import hashlib
import json
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import PurePosixPath

import pyarrow as pa
import pyarrow.parquet as pq
from safetensors import SafetensorError, deserialize

from fedfill.base.errors import bullets
from fedfill.base.progress import track
from fedfill.runs.history.objects import Listing, md5
from fedfill.runs.history.pairing import own_history, revision_of
from fedfill.runs.history.repository import History, tag
from fedfill.runs.records import RoundRecord
from fedfill.runs.run_folder import (
    BANS_FOLDER,
    BLUEPRINT_FILE,
    CHECKPOINT_FILE,
    HISTORY_FOLDER,
    MANIFEST_FILE,
    MODEL_FOLDER,
    PLUG_INS_FOLDER,
    PLUG_INS_INDEX,
    PROMOTED_FOLDER,
    PROMPT_FILE,
    PROMPTS_FILE,
    PURGES_FOLDER,
    RUN_FILE,
    SETTINGS_FILE,
    SUMMARY_FILE,
    WEIGHTS_DIGEST,
    WEIGHTS_FILE,
    RunFolder,
    pool_file,
    round_file,
)
from fedfill.storage import seal
from fedfill.storage.store import PARTIAL, DamagedError, MissingError, Store

CHECKED_FOLDERS = (
    "pool", "rounds", "bans", "purges", "clients", "stints", "model", "promoted", "cache",
    "inspection", "usage",
)  # fmt: skip
# A run makes these again when it needs them.
EXPENDABLE = re.compile(
    r"(cache|inspection|rounds/\d+/scratch|clients/[^/]+/(received|cache|model))/"
)
RESULTS = (SUMMARY_FILE, f"{MODEL_FOLDER}/")
FINAL = ("pool/", "rounds/")  # once their round counts, only a purge changes these
NOT_AS_RECORDED = "It is not the file that the history recorded."


@dataclass(frozen=True, order=True)
class Fault:
    path: str
    state: str = "missing"
    cause: str = ""  # it may quote the file

    @property
    def expendable(self) -> bool:
        return bool(EXPENDABLE.match(self.path))

    def inside(self, start: str) -> "Fault":
        return Fault(start + self.path, self.state, self.cause)

    def in_words(self) -> str:
        return f"{self.path} is {self.state}"


def damaged(path: str, cause: object) -> Fault:
    return Fault(path, "damaged", str(cause))


def require_intact(folder: RunFolder, *within: str) -> None:
    """Check all files that cannot be made again, or those whose paths start in these ways."""
    refuse(folder, find_faults(folder, own_history(folder), *within))


def refuse(folder: RunFolder, faults: Iterable[Fault]) -> None:
    if named := [fault.in_words() for fault in faults if not fault.expendable]:
        raise DamagedError(
            f"The run in {folder.url} is damaged, and is left as it is:{bullets(named)}\n"
            f"To repair it: {folder.repair_command}"
        )


def find_faults(folder: RunFolder, history: History, *within: str) -> list[Fault]:
    while True:
        rounds = folder.whole_rounds()
        faults = _survey(folder, history, within or ("",))
        if not faults or folder.whole_rounds() == rounds:  # else a run in progress moved files
            return faults


def recorded_files(folder: RunFolder, history: History) -> Listing:
    """The files that the history says the folder should have."""
    if not history.git.head():
        return {}
    listing = history.version(revision_of(folder, history)).listing
    last = max(map(round_of, listing))
    checkpoint = listing.pop(CHECKPOINT_FILE, None)
    if folder.rounds_reached() > last:
        return {key: name for key, name in listing.items() if not key.startswith(RESULTS)}
    return listing | ({round_file(last, CHECKPOINT_FILE): checkpoint} if checkpoint else {})


def older_checkpoints(folder: RunFolder, history: History) -> Listing:
    """Those that the folder still has, such as the best round's."""
    rounds = [round_of(key) for key in folder.files("rounds") if key.endswith(CHECKPOINT_FILE)]
    tags = history.tags()
    names = {n: history.outputs(tag(n)).get(CHECKPOINT_FILE) for n in rounds if tag(n) in tags}
    return {round_file(n, CHECKPOINT_FILE): name for n, name in names.items() if name}


def purged_names(folder: RunFolder) -> set[str]:
    """The MD5s of what purges have erased, as far as their records can be read."""
    names: set[str] = set()
    for name in (purges := folder / PURGES_FOLDER).names():
        with suppress(DamagedError):
            names.update(purges.read_json(name).get("erased_files", ()))
    return names


def round_of(key: str) -> int:
    """0 for a file of no round."""
    found = re.match(r"(?:rounds/|pool/round-)(\d+)", key)
    return int(found[1]) if found else 0


def history_faults(folder: RunFolder, history: History) -> list[Fault]:
    """This reads every version. Checkpoints may have expired, and a remote may have the rest."""
    if not history.git.head():
        return []
    erased, latest = purged_names(folder), set(recorded_files(folder, history).values())
    faults = []
    for name, path in history.contents().items():
        key = f"{HISTORY_FOLDER}/{history.objects.key(name)}"
        if name in history.objects:
            if history.objects.get(name) is None:
                faults.append(damaged(key, f"It is the history's copy of {path}."))
        elif name not in erased and (
            name in latest or (path != CHECKPOINT_FILE and not history.remotes)
        ):
            faults.append(Fault(key, cause=f"It is the history's copy of {path}."))
    return faults


def _survey(folder: RunFolder, history: History, within: tuple[str, ...]) -> list[Fault]:
    recorded, erased = recorded_files(folder, history), purged_names(folder)
    rounds = max([folder.rounds_reached(), *map(round_of, recorded)])
    present = {key for key in (RUN_FILE, SETTINGS_FILE, SUMMARY_FILE) if folder.exists(key)}
    present |= {key for name in CHECKED_FOLDERS for key in folder.files(name)}
    finished = _is_finished(folder, rounds) or SUMMARY_FILE in recorded
    models = (f"{PROMOTED_FOLDER}/", *([f"{MODEL_FOLDER}/"] if finished else []))
    blueprints = {key for key in present if key.startswith(models) and key.endswith(BLUEPRINT_FILE)}

    # A plug-in's file goes when its index stops naming it.
    needed = {key for key in recorded if not re.search(rf"/{PLUG_INS_FOLDER}/\w+\.safet", key)}
    needed |= {*_needed_by_rounds(folder, rounds), *_needed_plug_ins(folder, present, models)}
    needed |= {f"{MODEL_FOLDER}/{BLUEPRINT_FILE}"} if finished else set()
    faults = {key: Fault(key) for key in needed - present}

    recorded |= older_checkpoints(folder, history)
    for key in blueprints:  # where it has their digest, the weights may be newer than the history
        with suppress(DamagedError):
            if _vouches(model := folder / key.removesuffix(f"/{BLUEPRINT_FILE}")):
                beside = key.removesuffix(BLUEPRINT_FILE)
                for name in (WEIGHTS_FILE, PROMPT_FILE):
                    recorded.pop(beside + name, None)
                if beside.startswith(within):
                    faults |= {beside + f.path: f.inside(beside) for f in model_faults(model)}
    wanted = [key for key in present if key.startswith(within)]
    # Only a whole run takes long, and the browser's threads cannot share a bar.
    for key in track(wanted, "Verifying") if within == ("",) else wanted:
        if re.search(rf"/\.|{PARTIAL}$", key):
            continue
        if round_of(key) > rounds and not EXPENDABLE.match(key):
            continue  # its round will be begun again
        if key.startswith(f"{MODEL_FOLDER}/") and not finished:
            continue
        expected = None if recorded.get(key) in erased else recorded.get(key)
        with suppress(MissingError):
            if cause := _flaw(folder, key, expected):
                faults[key] = damaged(key, cause)
    return sorted(fault for key, fault in faults.items() if key.startswith(within))


def _is_finished(folder: RunFolder, rounds: int) -> bool:
    with suppress(DamagedError):
        return folder.summary().get("rounds") == rounds
    return False


def _needed_by_rounds(folder: RunFolder, rounds: int) -> Iterator[str]:
    if rounds:
        yield from (RUN_FILE, SETTINGS_FILE)
    if rounds and not folder.exists(CHECKPOINT_FILE):  # where a clone of the history has it
        yield round_file(rounds, CHECKPOINT_FILE)
    for number in range(1, rounds + 1):
        yield (key := round_file(number, MANIFEST_FILE))
        with suppress(DamagedError):
            manifest = folder.load(key, RoundRecord)
            yield from (f"{BANS_FOLDER}/{name}" for name in manifest.pool.bans)
            if manifest.pool.added:
                yield pool_file(number)
            if manifest.details.get("supply", {}).get("by_prompt"):
                yield round_file(number, PROMPTS_FILE)


def _needed_plug_ins(folder: Store, present: set[str], models: tuple[str, ...]) -> Iterator[str]:
    for place in (f"{model}{PLUG_INS_FOLDER}/" for model in models):
        if place + PLUG_INS_INDEX in present:
            with suppress(DamagedError, KeyError, TypeError, AttributeError):
                listed = folder.read_json(place + PLUG_INS_INDEX)["plug_ins"].values()
                yield from (place + each["file"] for each in listed)


def _vouches(model: Store) -> bool:
    blueprint = model.read_json(BLUEPRINT_FILE)
    return WEIGHTS_DIGEST in blueprint or "prompt" in blueprint


def model_faults(model: Store) -> list[Fault]:
    """Whether the weights, or the prompt, are those that model.json was written for."""
    blueprint = model.read_json(BLUEPRINT_FILE)
    key = PROMPT_FILE if "prompt" in blueprint else WEIGHTS_FILE
    if not model.exists(key):
        return [Fault(key)]
    if key == PROMPT_FILE:
        fits = model.read(key) == str(blueprint["prompt"]).encode()
    else:
        digest = hashlib.sha256(model.read(key)).hexdigest()
        fits = blueprint.get(WEIGHTS_DIGEST, digest) == digest
    return [] if fits else [damaged(key, f"It is not what {BLUEPRINT_FILE} was written for.")]


def _flaw(folder: RunFolder, key: str, name: str | None) -> str | None:
    """`name` is the MD5 that the history has for it."""
    content = folder.read(key)
    if seal.is_broken(content):
        return seal.BROKEN
    is_sealed = seal.seal_of(content) is not None
    if name and md5(content) != name and (key.startswith(FINAL) or not is_sealed):
        return NOT_AS_RECORDED
    try:
        if reader := _reader(folder, key):
            reader()
        elif not is_sealed and (parse := PARSERS.get(PurePosixPath(key).suffix)):
            parse(content)
    except (DamagedError, ValueError, OSError, SafetensorError, pa.ArrowException) as error:
        return str(error)
    return None


def _reader(folder: RunFolder, key: str) -> Callable[[], object] | None:
    if key.endswith(MANIFEST_FILE):
        return lambda: folder.manifest(round_of(key))
    readers = {RUN_FILE: folder.record, SETTINGS_FILE: folder.stored_settings}
    return folder.summary if key == SUMMARY_FILE else readers.get(key)


def _parse_record(content: bytes) -> None:
    if not isinstance(values := json.loads(content), dict) or "format" not in values:
        raise ValueError("It is no record of fedfill's.")


def _parse_table(content: bytes) -> None:
    file = pq.ParquetFile(pa.BufferReader(content), page_checksum_verification=True)
    file.read(use_threads=False)


# All that can be done for a file without a seal.
PARSERS: dict[str, Callable[[bytes], object]] = {
    ".json": _parse_record,
    ".parquet": _parse_table,
    ".safetensors": deserialize,
}
