"""The `fedfill pool` commands that change a pool or send it somewhere."""

import shlex
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, Option, confirm

import fedfill
from fedfill.base.errors import InputError, bullets
from fedfill.base.narration import printable
from fedfill.base.progress import console as diagnostics
from fedfill_cli.frames import print_json, show_frame
from fedfill_cli.inspecting import OfClass, OfClient, WithFlag
from fedfill_cli.options import AsJson, Everything, Reason, RoundNumber, RunDir
from fedfill_cli.terminal import say

if TYPE_CHECKING:
    from fedfill.apps.curation.purge import PurgeReport

PRIVATE_PARTS = {
    "captions": "Captions, and text written from clients' data,",
    "names": "Paths and folder names",
}
FROM_WHEN = "That holds from the next round on: for a finished run, raise `rounds` and run again."

GitUrl = Annotated[str | None, Option(metavar="URL", help="The history's own Git repository.")]


def ban(
    run: RunDir,
    images: Annotated[list[str] | None, Argument(metavar="[ID]...", help="Images to ban.")] = None,
    prompt: Annotated[
        str | None, Option(metavar="TEXT", help="A whole prompt, and all images drawn from it.")
    ] = None,
    label: OfClass = None,
    client: OfClient = None,
    flag: WithFlag = None,
    reason: Reason = "",
    as_json: AsJson = False,
) -> None:
    """Throw images or a prompt out, from the next round on. Filters choose as in `list`."""
    pool, ids = fedfill.Pool(run), images or []
    if label or client or flag:
        listed = pool.images(label=label, client=client, flag=flag)
        if listed.empty and not (ids or prompt):
            raise InputError("Nothing to ban: `fedfill pool list` finds no such image.")
        ids += listed["id"].tolist()
    record = pool.ban(ids, prompt=prompt, reason=reason)
    if as_json:
        print_json({"id": record.id} | record.model_dump(mode="json"))
        return
    say(f"Banned {'the prompt and ' if prompt else ''}{_images(len(record.images))}. {FROM_WHEN}")
    say(f"To undo it: fedfill pool lift {shlex.quote(run)} {record.id}")


def bans(run: RunDir, as_json: AsJson = False) -> None:
    """List the bans with their reasons, and the rounds in which they took effect or were lifted."""
    found = fedfill.Pool(run).bans()
    if as_json:
        print_json(found)
        return
    words = ["id", "made", "reason", "prompt", "lifted", "lift_reason"]
    numbers = ["images", "covers", "since_round", "lifted_since_round"]
    show_frame(found.assign(made=[at[:10] for at in found["made"]]), words + numbers, len(words))


def lift(
    run: RunDir,
    ids: Annotated[list[str], Argument(metavar="ID...", help="Whole bans, or single images.")],
    reason: Reason = "",
    as_json: AsJson = False,
) -> None:
    """Undo a ban: its images go back to the pool and to clients in the next round."""
    pool = fedfill.Pool(run)
    before = int(pool.images(everything=True)["banned"].sum())
    record = pool.lift(ids, reason=reason)
    if as_json:
        print_json(record.model_dump(mode="json"))
        return
    left = int(pool.images(everything=True)["banned"].sum())
    say(f"Lifted for {_images(before - left)}, which leaves {left:,} banned. {FROM_WHEN}")


def _images(count: int) -> str:
    return f"{count:,} image{'s' * (count != 1)}"


def purge(
    run: RunDir,
    client: Annotated[str, Argument(help="The client whose captions are to go.")],
    dry_run: Annotated[bool, Option("--dry-run", help="Only say what would be erased.")] = False,
    yes: Annotated[bool, Option("--yes", "-y", help="Do not ask first.")] = False,
    reason: Reason = "",
    as_json: AsJson = False,
) -> None:
    """Erase a client's captions and their images, for good, from every run of the project."""
    pool = fedfill.Pool(run)
    if sys.stdin.isatty() and not (yes or dry_run):
        diagnostics.print(printable(_extent(pool.purge(client, dry_run=True), "This erases")))
        if not confirm("It cannot be undone. Go on?", err=True):
            raise InputError("Nothing was erased.")
    report = pool.purge(client, reason=reason, dry_run=dry_run)
    print_json(vars(report)) if as_json else _explain(report, dry_run)


def export(
    run: RunDir,
    out: Annotated[Path, Argument(metavar="DIR", help="A new or empty folder.")],
    layout: Annotated[Literal["folders", "parquet"], Option("--format")] = "folders",
    number: RoundNumber = None,
    everything: Everything = False,
    captions: Annotated[
        bool, Option("--captions", help="Include clients' captions, and prompts written from them.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Write class folders or Hub Parquet, with a data card."""
    pool = fedfill.Pool(run)
    count = pool.export(out, number, everything=everything, format=layout, captions=captions)
    if as_json:
        print_json({"path": str(out), "format": layout, "images": count, "captions": captions})
    else:
        say(f"Wrote {count:,} images to {out}, {'with' if captions else 'without'} captions.")


def push(
    run: RunDir,
    remote: Annotated[
        str | None, Option(metavar="URL", help="For the files: s3://BUCKET/PATH, or a folder.")
    ] = None,
    endpoint_url: Annotated[
        str | None, Option(metavar="URL", help="The S3 server, if it is not Amazon's.")
    ] = None,
    git: GitUrl = None,
    captions: Annotated[
        bool | None, Option(help="Send captions and their prompts, whatever sharing.captions is.")
    ] = None,
    names: Annotated[
        bool | None, Option(help="Send paths and folder names, whatever sharing.names is.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Send the history to its remotes, without captions or names. Addresses are remembered."""
    sent = fedfill.Pool(run).push(
        remote=remote, endpoint_url=endpoint_url, git=git, captions=captions, names=names
    )
    if as_json:
        print_json(vars(sent))
        return
    say(f"{sent.remote} has all {sent.rounds} rounds; {sent.files} files were new.")
    say("The Git remote is up to date." if sent.published else "Add --git URL to publish the tags.")
    for part in sent.withheld:
        say(f"{PRIVATE_PARTS[part]} stayed here; --{part} sends them.")


def pull(run: RunDir, git: GitUrl = None, as_json: AsJson = False) -> None:
    """Fetch a published run, or update and repair this one."""
    from fedfill.apps.curation import sharing
    from fedfill.runs.run_folder import RunFolder

    written = sharing.pull(folder := RunFolder.at(run), git)
    if as_json:
        print_json({"rounds": folder.rounds_done(), "written": written})
    else:
        say(f"{run} has {folder.rounds_done()} rounds; {len(written)} files were written.")


def _extent(report: "PurgeReport", verb: str) -> str:
    places = [
        f"the history in {run}" if n is None else f"{run}, with its history: {n} images"
        for run, n in report.runs.items()
    ]
    places += [f"the report {page}" for page in report.reports]
    places += [f"the remote {url}" for url in report.remotes]
    if report.project:
        places.append(f"old versions in the DVC cache and remotes of {report.project}")
    return (
        f"{verb} the captions or uploads of {report.client}, and the prompts and images made from"
        f" them, in:{bullets(places, most=len(places))}"
    )


def _explain(report: "PurgeReport", dry_run: bool) -> None:
    say(_extent(report, "Would erase" if dry_run else "Erased"))
    if rounds := report.checkpoints_influenced:
        say(
            f"They influenced the checkpoints of rounds {rounds[0]} to {rounds[-1]}, and the model."
        )
        say("Those are kept.")
    else:
        say("They influenced no checkpoint of this run.")
    command = shlex.join(["fedfill", "forget", next(iter(report.runs)), "--site", report.client])
    say(f"This does not take {report.client} out of the model. For one without it: {command}")
    for sentence in report.remains:
        say(sentence)
