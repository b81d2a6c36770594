"""The public way into a run's pool. docs/pools.md describes it."""

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Self

import pandas as pd

from fedfill.apps.curation.ban import ban, lift, list_bans
from fedfill.apps.inspection import search
from fedfill.apps.inspection.catalog import Catalog
from fedfill.apps.inspection.difference import Difference
from fedfill.apps.inspection.display import ContactSheet
from fedfill.apps.inspection.export import Layout, export
from fedfill.apps.inspection.lineage import Lineage
from fedfill.apps.inspection.rounds import list_versions
from fedfill.base.errors import InputError
from fedfill.runs.pool.bans import Ban, Lift
from fedfill.runs.run_folder import RunFolder
from fedfill.settings.sharing import WITHHELD

# What needs PyTorch is imported where it is used, so that listing and showing stay quick.
if TYPE_CHECKING:
    from fedfill.apps.curation.purge import PurgeReport
    from fedfill.apps.curation.sharing import Pushed
    from fedfill.apps.inspection.audit import Audit
    from fedfill.apps.inspection.redraw import Redrawing


class Pool:
    """The synthetic images of a run, finished or not. Each call reads the folder as it is then.

    `round=None` means the latest round. `everything=True` adds the images that have left the pool.
    """

    def __init__(self, run: str | Path) -> None:
        self._folder = RunFolder.existing(run)

    def __repr__(self) -> str:
        return f"Pool({self._folder.url!r})"

    @classmethod
    def pull(cls, run: str | Path, *, git: str | None = None) -> Self:
        """Fetch a published run into `run`, or update it and restore its damaged files."""
        from fedfill.apps.curation.sharing import pull

        pull(RunFolder.at(run), git)
        return cls(run)

    def versions(self) -> pd.DataFrame:
        """A row per round."""
        return list_versions(self._folder)

    def images(
        self,
        round: int | None = None,
        *,
        everything: bool = False,
        label: str | None = None,
        client: str | None = None,
        flag: str | None = None,
    ) -> pd.DataFrame:
        """A row per image, with its provenance as of that round. Captions are in `show`.

        With a `client` or a `flag`, also those that left the pool and are still trained on.
        """
        return self._read().images(
            round, everything=everything, label=label, client=client, flag=flag
        )

    def pictures(self, images: pd.DataFrame | Iterable[str], *, most: int = 100) -> ContactSheet:
        """Show these rows or ids in a notebook."""
        catalog, ids = self._read(), _ids(images)
        return ContactSheet(catalog.samples(catalog.find(ids[:most])), len(ids))

    def show(self, image: str, round: int | None = None) -> Lineage:
        """One image: its `picture`, and its `facts` as of that round."""
        return Lineage.read(self._read(), image, round)

    def diff(
        self, before: int | None = None, after: int | None = None, *, other: "Pool | None" = None
    ) -> Difference:
        """From round `before` of this run to round `after` of this or the other run."""
        old = self._read()
        new = other._read() if other else old
        return Difference.between(old, old.round(before), new, new.round(after))

    def search(
        self,
        text: str,
        round: int | None = None,
        *,
        everything: bool = False,
        by_picture: bool = False,
        scorer: str | None = None,
    ) -> pd.DataFrame:
        """Images whose prompt has all the words, or else ranked by what they show."""
        if not text.strip():
            raise InputError("Give some text to search for.")
        catalog = self._read()
        frame = catalog.images(round, everything=everything)
        if not by_picture:
            return search.by_words(frame, text)
        from fedfill.apps.inspection.embeddings import Embeddings

        return search.by_picture(frame, text, Embeddings(catalog, scorer))

    def audit(
        self, round: int | None = None, *, real: str | Path | None = None, scorer: str | None = None
    ) -> "Audit":
        """Check every image in use. With `real` data, also measure the distance to it."""
        from fedfill.apps.inspection.audit import audit
        from fedfill.apps.inspection.embeddings import Embeddings

        catalog = self._read()
        number = catalog.round(round)
        return audit(catalog, number, Embeddings(catalog, scorer), str(real) if real else None)

    def export(
        self,
        out: str | Path,
        round: int | None = None,
        *,
        everything: bool = False,
        format: Layout = "folders",
        captions: bool = False,
    ) -> int:
        """Write a data set with a data card, and return the number of images in it."""
        return export(
            self._read(), Path(out).expanduser().resolve(), round, everything, format, captions
        )

    def redraw(self, image: str) -> "Redrawing":
        """Draw an image again from its record, and compare the two."""
        from fedfill.apps.inspection.redraw import redraw

        if self.show(image).facts["prompt"] == WITHHELD:
            raise InputError(f"The prompt of {image} was withheld when this run was shared.")
        return redraw(self._read(), image)

    def ban(
        self,
        images: pd.DataFrame | Iterable[str] = (),
        *,
        prompt: str | None = None,
        reason: str = "",
    ) -> Ban:
        """From the next round on, take images out of the pool and the clients' sets."""
        return ban(self._read(), _ids(images), prompt, reason)

    def lift(self, ids: pd.DataFrame | Iterable[str], *, reason: str = "") -> Lift:
        """From the next round on, end these bans, or let these images out of theirs."""
        return lift(self._read(), _ids(ids), reason)

    def bans(self) -> pd.DataFrame:
        """A row per ban. `since_round` is empty until it has taken effect."""
        return list_bans(self._read())

    def purge(self, client: str, *, reason: str = "", dry_run: bool = False) -> "PurgeReport":
        """Erase a client's captions, and the prompts and images made from them, for good.

        In a project it reaches every run. It does not ask: `dry_run` gives its extent.
        """
        from fedfill.apps.curation.purge import purge

        return purge(self._folder, client, reason, dry_run)

    def push(
        self,
        *,
        remote: str | None = None,
        endpoint_url: str | None = None,
        git: str | None = None,
        captions: bool | None = None,
        names: bool | None = None,
    ) -> "Pushed":
        """Send the history to a DVC remote, and to a Git remote. Both are remembered.

        Captions, and paths and folder names, go only if asked for here or in the run's settings.
        """
        from fedfill.apps.curation.sharing import push

        return push(self._folder, remote, endpoint_url, git, captions, names)

    def _read(self) -> Catalog:
        return Catalog(self._folder)


def _ids(images: pd.DataFrame | Iterable[str]) -> list[str]:
    if isinstance(images, pd.DataFrame):
        return images["id"].tolist()
    return [images] if isinstance(images, str) else list(images)
