"""Where else a project keeps a client's captions: in other runs, in reports and in old versions."""

import html
import io
import json
import os
import re
from collections.abc import Collection, Iterator
from glob import escape
from pathlib import Path

import pyarrow.parquet as pq

from fedfill.report.overwriting import PAGE_MARK
from fedfill.runs.history.objects import Listing
from fedfill.runs.history.project import Project
from fedfill.runs.run_folder import (
    EARLIER_FOLDER,
    HISTORY_FOLDER,
    PROMPTS_FILE,
    REPORT_FILE,
    RUN_FILE,
    SETTINGS_FILE,
    RunFolder,
)

SCRIPT = re.compile(rf"(?P<run>(.*/)?)rounds/\d+/{re.escape(PROMPTS_FILE)}")
# Inside a run, what is made from all clients' captions or pictures, and is not worth sifting.
DERIVED = re.compile(
    r"(bans|cache|damaged|history|inspection|clients/[^/]+/(received|cache)|rounds/\d+/scratch)/.*"
    r"|.*\.partial"
)


def search(folder: RunFolder, project: Project | None) -> tuple[list[RunFolder], list[Path]]:
    """The other runs, and the reports outside any. Without a project, the runs set aside."""
    if not project:
        aside = (
            ()
            if folder.s3
            else Path(folder.url).parent.glob(f"{EARLIER_FOLDER}/{escape(folder.name)}-*")
        )
        own = re.compile(rf"{re.escape(folder.name)}-\d{{8}}-\d{{6}}-\d+")
        return [RunFolder(path) for path in sorted(aside) if own.fullmatch(path.name)], []
    runs, reports, seen = [], [], set()
    for top, inside, files in os.walk(project.root, followlinks=True):
        place = Path(top).resolve()
        # One of the two may be what a damaged run has lost.
        is_run = bool({RUN_FILE, SETTINGS_FILE} & {*files} and {"rounds", "pool"} & {*inside})
        is_run = is_run or (place.parent.name == EARLIER_FOLDER and HISTORY_FOLDER in inside)
        elsewhere = not place.is_relative_to(project.root)
        elsewhere &= not Path(top).is_relative_to(project.root / "runs")  # often on a larger disk
        if place in seen or elsewhere or (place != project.root and ".dvc" in inside):
            inside.clear()
        elif is_run:
            runs += [RunFolder(place)] * (place != Path(folder.url))
            inside.clear()
        else:
            reports += [place / REPORT_FILE] * (REPORT_FILE in files)
            inside[:] = sorted(name for name in inside if not name.startswith("."))
        seen.add(place)
    return runs, reports


def shows(page: bytes, names: Collection[str]) -> bool:
    """Whether this is a report of ours with pictures or prompts, from a run of that client."""
    if PAGE_MARK not in page or not re.search(rb'class="(story|prompt)"', page):
        return False
    text = html.unescape(page.decode(errors="replace"))
    return any(name in text for name in names)


def in_old_versions(project: Project, names: Collection[str]) -> set[str]:
    """The MD5s of the stored files that hold the client's captions, or what was made from them."""
    found: set[str] = set()
    verdicts: dict[str, bool] = {}

    def holds(path: str, name: str) -> bool:
        if name not in verdicts:
            content = project.read(name)
            verdicts[name] = bool(content and _holds(path, content, names))
        return verdicts[name]

    for listing in project.versions():
        runs = {match["run"] for match in map(SCRIPT.fullmatch, listing) if match}
        found |= {n for path, n in listing.items() if path.endswith(REPORT_FILE) and holds(path, n)}
        for run in runs:
            files = dict(_below(listing, run))
            texts = {p: n for p, n in files.items() if p.startswith("pool/") or SCRIPT.fullmatch(p)}
            if own := {name for path, name in texts.items() if holds(path, name)}:
                found |= own | {name for path, name in files.items() if DERIVED.fullmatch(path)}
    return found


def _below(listing: Listing, start: str) -> Iterator[tuple[str, str]]:
    return ((p.removeprefix(start), name) for p, name in listing.items() if p.startswith(start))


def _holds(path: str, content: bytes, names: Collection[str]) -> bool:
    if path.endswith(REPORT_FILE):
        return shows(content, names)
    try:
        if path.endswith(".parquet"):
            column = pq.ParquetFile(io.BytesIO(content)).read(["captions"])["captions"]
            return any(each["client"] in names for row in column.to_pylist() for each in row)
        script = json.loads(content)
    except (ValueError, KeyError, OSError):
        return True  # a damaged file cannot be shown to be free of them
    clients = [*script.get("uploads", ()), *(each["client"] for each in script.get("captions", ()))]
    return any(client in names for client in clients)
