"""The `fedfill pool` commands that look at a pool."""

import re
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

import fedfill
from fedfill.base.errors import InputError
from fedfill_cli.frames import cell, print_json, show_frame
from fedfill_cli.options import AsJson, Everything, RoundNumber, RunDir
from fedfill_cli.terminal import say, show_table

if TYPE_CHECKING:
    import pandas as pd

ImageId = Annotated[str, Argument(metavar="ID", help="An image's id, or the start of it.")]
Limit = Annotated[int | None, Option(min=1, help="At most this many. A table stops at 100.")]
Scorer = Annotated[str | None, Option(metavar="MODEL", help="CLIP or SigLIP, if not scorer.model.")]
Picture = Annotated[Path | None, Option(metavar="FILE", help="Save it here, as PNG or WAV.")]
OfClass = Annotated[str | None, Option("--class", metavar="NAME", help="Of this class.")]
OfClient = Annotated[str | None, Option(metavar="NAME", help="That this client trains on.")]
WithFlag = Annotated[str | None, Option(metavar="NAME", help="In use, and with this audit flag.")]
Port = Annotated[int, Option(min=0, max=65535, help="On loopback. 0 takes a free one.")]

TABLE_ROWS = 100
VERSION = re.compile(r"(?:(?P<run>.+)@)?(?:round-)?(?P<round>\d+)")


def versions(run: RunDir, as_json: AsJson = False) -> None:
    """List the rounds, each with its tag in the history."""
    (print_json if as_json else show_frame)(fedfill.Pool(run).versions())


def list_images(
    run: RunDir,
    number: RoundNumber = None,
    everything: Everything = False,
    label: OfClass = None,
    client: OfClient = None,
    flag: WithFlag = None,
    limit: Limit = None,
    as_json: AsJson = False,
) -> None:
    """List the images in the pool."""
    pool = fedfill.Pool(run)
    found = pool.images(number, everything=everything, label=label, client=client, flag=flag)
    _show_images(found, limit, as_json)
    whole = pool.images(number, everything=True, label=label, client=client, flag=flag)
    if not as_json and (hidden := len(whole) - len(found)):
        say(f"{hidden:,} more have left the pool; --all lists them too.")


def search(
    run: RunDir,
    text: Annotated[str, Argument(help="Whole words, all in the prompt or the class.")],
    number: RoundNumber = None,
    everything: Everything = False,
    by_picture: Annotated[
        bool, Option("--by-picture", help="Rank by what the scorer sees in the pictures instead.")
    ] = False,
    scorer: Scorer = None,
    limit: Limit = None,
    as_json: AsJson = False,
) -> None:
    """Find images by text."""
    pool = fedfill.Pool(run)
    found = pool.search(text, number, everything=everything, by_picture=by_picture, scorer=scorer)
    _show_images(found, limit, as_json)


def show(
    run: RunDir,
    image: ImageId,
    number: RoundNumber = None,
    out: Picture = None,
    as_json: AsJson = False,
) -> None:
    """Show where an image came from and where it went."""
    lineage = fedfill.Pool(run).show(image, number)
    if out:
        _save(out, lineage.content)
    print_json(lineage.facts) if as_json else say(repr(lineage))


def redraw(run: RunDir, image: ImageId, out: Picture = None, as_json: AsJson = False) -> None:
    """Draw an image again from its record. The exit status is 1 if it differs."""
    again = fedfill.Pool(run).redraw(image)
    if out:
        _save(out, again.content)
    if as_json:
        print_json(
            {"id": again.id, "same": again.same, "largest_difference": again.largest_difference}
        )
    else:
        verdict = "the same" if again.same else "different. Another kind of device can cause that"
        say(
            f"{again.id} came out {verdict}. Largest difference: {again.largest_difference} of 255."
        )
    raise Exit(0 if again.same else 1)


def diff(
    run: RunDir,
    first: Annotated[str, Argument(metavar="A", help="A round, another run, or OTHER_RUN@ROUND.")],
    second: Annotated[str | None, Argument(metavar="[B]", help="The same.")] = None,
    as_json: AsJson = False,
) -> None:
    """Compare two rounds or two runs.

    With A alone, a round is compared with the latest, and RUN with another run.
    """
    sides = [_version(run, each) for each in (first, second) if each is not None]
    if len(sides) == 1:
        sides.insert(1 if sides[0][0] == run else 0, (run, None))
    (old, before), (new, after) = sides
    found = fedfill.Pool(old).diff(before, after, other=fedfill.Pool(new))
    if as_json:
        print_json(vars(found))
        return
    show_frame(found.by_class)
    if found.settings:
        show_table(("setting", "before", "after"), ((k, *v) for k, v in found.settings.items()), 3)
    say(f"{len(found.added)} images came and {len(found.removed)} went; --json lists them.")
    if None not in found.accuracy:
        say("Accuracy went from {:.1%} to {:.1%}.".format(*found.accuracy))


def audit(
    run: RunDir,
    number: RoundNumber = None,
    real: Annotated[
        str | None, Option(metavar="DATA", help="Real images to measure the distance to.")
    ] = None,
    scorer: Scorer = None,
    as_json: AsJson = False,
) -> None:
    """Check labels, duplicates, quality and diversity."""
    from fedfill.apps.inspection.flags import FLAGS

    found = fedfill.Pool(run).audit(number, real=real, scorer=scorer)
    if as_json:
        print_json(vars(found))
        return
    show_frame(found.by_class)
    measures = ((name, cell(value)) for name, value in found.summary.items() if name not in FLAGS)
    show_table(("measure", "value"), measures)
    show_table(("flag", "means", "images"), ((f, FLAGS[f], found.summary[f]) for f in FLAGS), 2)
    say("To see the flagged images: fedfill pool list RUN --flag wrong_label")


def browse(run: RunDir, port: Port = 0, scorer: Scorer = None) -> None:
    """Serve the pool browser on this machine, until Ctrl-C."""
    from fedfill.apps.browser.pool.library import Library
    from fedfill.apps.browser.pool.page import PoolPage
    from fedfill.apps.browser.server import listen, serve

    serve(partial(PoolPage, Library(run, scorer)), listen(port), announce)


def announce(address: str) -> None:
    print(f"Open {address}", flush=True)


def _save(out: Path, content: bytes) -> None:
    if out.is_dir() or (out.exists() and out.read_bytes() != content):
        raise InputError(f"{out} exists. Choose another name.")
    out.parent.mkdir(parents=True, exist_ok=True)
    out.write_bytes(content)


def _version(run: str, text: str) -> tuple[str, int | None]:
    if match := VERSION.fullmatch(text):
        return match["run"] or run, int(match["round"])
    if not text.startswith("s3://") and not Path(text).exists():
        raise InputError(f"{text} is neither a round's number nor a run folder.")
    return text, None


def _show_images(images: "pd.DataFrame", limit: int | None, as_json: bool) -> None:
    if as_json:
        print_json(images.iloc[:limit])
        return
    shown = images.iloc[: limit or TABLE_ROWS]
    words = [name for name in ("id", "label", "finding", "prompt") if name in shown]
    numbers = ["round", "clients", "reused", "left_in_round", "banned", "score"]
    show_frame(shown, words + [name for name in numbers if name in shown], left=len(words))
    say(f"{len(shown):,} of {len(images):,} images.")
