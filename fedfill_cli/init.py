"""`fedfill init`: starting a project."""

import os
import shlex
import shutil
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from fedfill.apps.inference.rules import reading_from
from fedfill.base.errors import InputError
from fedfill.settings import validate
from fedfill.settings.data import DataSettings, UpperFolders
from fedfill_cli.options import ReadingAssignments
from fedfill_cli.project import repository
from fedfill_cli.project.files import OUTPUTS, project_files
from fedfill_cli.project.plan import Endpoint, plan_for
from fedfill_cli.project.watching import listed_folders
from fedfill_cli.terminal import say


def init(
    folder: Annotated[Path, Argument(metavar="DIR", help="The project's folder, new or not.")],
    train: Annotated[
        Path | None,
        Option(metavar="DATA", help="Your own images or clips. Without it, the demo's digits."),
    ] = None,
    test: Annotated[
        Path | None,
        Option(metavar="DATA", help="Your test data. Without it, a fifth of --train."),
    ] = None,
    upper_folders: Annotated[
        UpperFolders | None, Option(help="What the folders above the class folders are.")
    ] = None,
    assignments: ReadingAssignments = None,
    endpoint: Annotated[
        str | None,
        Option(metavar="URL", help="A language model's endpoint. Without it, a local model."),
    ] = None,
    endpoint_model: Annotated[
        str | None, Option(metavar="NAME", help="The model at that endpoint.")
    ] = None,
) -> None:
    """Start a project that suits your data and this machine, with Git, DVC and notebooks."""
    if not train and (test or upper_folders or assignments or endpoint or endpoint_model):
        raise InputError("--test, --upper-folders, --set and --endpoint need --train.")
    _require_place(folder, [path for path in (train, test) if path])
    plan = None
    if train:
        upper = [f"data.upper_folders={upper_folders}"] if upper_folders else []
        reading = reading_from([*upper, *(assignments or ())])
        data = DataSettings(train=str(train), test=test and str(test), **reading)
        plan = plan_for(data, _endpoint(endpoint, endpoint_model))
    listed = listed_folders(plan.listings, folder) if plan else []
    for each in listed or ():
        repository.refuse_tracked(folder, each)
    own, tested = (_as_seen_from(folder, path) if path else None for path in (train, test))
    is_movable = bool(train and not train.is_absolute())
    places = (Path(os.path.relpath(each)) if is_movable else each for each in listed or ())
    watched = None if listed is None else [_as_seen_from(folder, place) for place in places]
    files = project_files(own, tested, plan, watched)
    if taken := [name for name in (*files, *OUTPUTS) if (folder / name).exists()]:
        raise InputError(f"{folder} already has {', '.join(taken)}. Nothing was changed.")

    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, encoding="utf-8")
    repository.set_up(folder)
    for remark in plan.remarks if plan else ():
        say(remark)
    say("Git sees only the settings and code that .gitignore names: no data, runs or notebooks.")
    say("`dvc exp run` needs a first commit: git add -A && git commit -m 'Start the project'")
    say(f"Created {folder}. Look over its params.yaml, and then:\n")
    say(f"  cd {shlex.quote(str(folder))}")
    say("  fedfill check   # what it would download, and how long it would take")
    say("  dvc repro       # writes model/ and results/report.html")


def _require_place(folder: Path, sources: list[Path]) -> None:
    if missing := [str(path) for path in sources if not path.exists()]:
        raise InputError(f"The data {' and '.join(missing)} does not exist.")
    if folder.is_file():
        raise InputError(f"{folder} is a file.")
    if shutil.which("git") is None:
        raise InputError("DVC needs Git, which is not installed.")
    for data in sources:
        if folder.resolve().is_relative_to(data.resolve()):
            raise InputError(
                f"{folder} lies in the data {data}, where its runs would count as data. Start the"
                " project beside it."
            )
        repository.refuse_tracked(folder, data)


def _endpoint(url: str | None, model: str | None) -> Endpoint | None:
    if url is None and model is None:
        return None
    if not (url and model):
        raise InputError("--endpoint and --endpoint-model need each other.")
    # Before it is written down: an address may hold a password, which the settings refuse.
    validate({"data": {"train": "any"}, "prompts": {"base_url": url, "model": model}})
    return Endpoint(url, model)


def _as_seen_from(folder: Path, path: Path) -> str:
    """Relative if it was given so, or lies in the project. A link to the data stays a link."""
    place = path.parent.resolve() / path.name if path.is_symlink() else path.resolve()
    if path.is_absolute() and not place.is_relative_to(folder.resolve()):
        return str(place)
    return os.path.relpath(place, folder.resolve())
