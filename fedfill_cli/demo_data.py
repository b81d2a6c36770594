"""`fedfill demo-data`."""

import filecmp
import tempfile
from pathlib import Path
from typing import Annotated

from typer import Argument

from fedfill.base.errors import InputError
from fedfill.settings import resolve
from fedfill_cli.terminal import say


def demo_data(
    folder: Annotated[Path, Argument(metavar="DIR", help="Where to write.")],
) -> None:
    """Write the demo's handwriting as train.parquet and test.parquet."""
    from fedfill.data.parquet import write_parquet
    from fedfill.modalities.image.medium import Images
    from fedfill.modalities.registry import IMAGE
    from fedfill.modalities.run_data import read_splits

    demo = resolve(["demo"])
    _, train, test, _ = read_splits(demo, Images(demo.model.image_size))
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder, prefix=".demo-") as scratch:
        drafts = [Path(scratch) / f"{name}.parquet" for name in ("train", "test")]
        for draft, part in zip(drafts, (train, test), strict=True):
            write_parquet(part.entries, draft, IMAGE)
            if (file := folder / draft.name).exists() and not filecmp.cmp(draft, file, False):
                raise InputError(f"{file} exists, with other content. Choose another folder.")
        for draft in drafts:
            draft.replace(folder / draft.name)
    say(f"Wrote {len(train)} training and {len(test)} test digits to {folder}.")
