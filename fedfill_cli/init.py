"""`fedfill init` and `fedfill demo-data`: starting a project."""

import filecmp
import json
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path, PurePosixPath
from typing import Annotated

from typer import Argument, Option

from fedfill.base.errors import InputError
from fedfill.settings import dump_yaml, parse_yaml, resolve
from fedfill.settings.presets import preset
from fedfill.settings.registry import DEFAULT, RECOMMENDED, USUAL_RECIPES, declarations
from fedfill.settings.watching import watched
from fedfill_cli.terminal import say

TEMPLATES = Path(__file__).with_name("project")
# Pictures and captions come under any name, and in notebooks' outputs. So Git gets a list of
# what it may take, and not of what it may not.
ALLOWED = """\
# Git sees only what is named here, so that no picture or caption is committed by accident.
# To add a file of your own: git add --force FILE
/*
!/.gitignore
!/.dvcignore
!/.dvc/
!/*.dvc
!/dvc.yaml
!/dvc.lock
!/params.yaml
!/README.md
!/pyproject.toml
!/*.py
"""
CODE = {".c", ".cpp", ".h", ".jl", ".js", ".md", ".py", ".R", ".rs", ".sh", ".toml", ".ts"}
LOCAL_WRITER = ("prompts.writer=transformers", "prompts.model=HuggingFaceTB/SmolLM2-360M-Instruct")
# A run's history is a repository of its own, and looking at a pool must not make its stage stale.
IGNORED_BY_DVC = ("/runs/*/history/", "/runs/*/inspection/")


def init(
    folder: Annotated[Path, Argument(metavar="DIR", help="The project's folder, new or not.")],
    train: Annotated[
        Path | None, Option(metavar="DATA", help="Your own images. Without it, the demo's digits.")
    ] = None,
    test: Annotated[
        Path | None,
        Option(metavar="DATA", help="Your test images. Without it, a fifth of --train."),
    ] = None,
) -> None:
    """Start a project: params.yaml, dvc.yaml, notebooks, Git and DVC."""
    if test and not train:
        raise InputError("--test needs --train.")
    if missing := [str(path) for path in (train, test) if path and not path.exists()]:
        raise InputError(f"The data {' and '.join(missing)} does not exist.")
    if folder.is_file():
        raise InputError(f"{folder} is a file.")
    if shutil.which("git") is None:
        raise InputError("DVC needs Git, which is not installed.")
    for data in filter(None, (train, test)):
        _refuse_tracked(folder, data)
    files = project_files(
        *(_as_seen_from(folder, path) if path else None for path in (train, test))
    )
    if taken := [name for name in files if (folder / name).exists()]:
        raise InputError(f"{folder} already has {', '.join(taken)}. Nothing was changed.")

    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, encoding="utf-8")
    with (folder / ".dvcignore").open("a", encoding="utf-8") as ignore:
        ignore.write("".join(f"\n{line}" for line in IGNORED_BY_DVC) + "\n")
    _call(folder, "git", "init", "--quiet")
    _allow_only_code(folder)
    if not (folder / ".dvc").exists():
        _call(folder, sys.executable, "-m", "dvc", "init", "--quiet")
        _call(folder, sys.executable, "-m", "dvc", "config", "core.analytics", "false")
    say(f"Created {folder}. Go there, look over params.yaml, and run: dvc repro")
    say("`dvc exp run` needs a first commit: git add -A && git commit -m 'Start the project'")
    say("Git sees only the settings and code that .gitignore names: no data, runs or notebooks.")


def project_files(train: str | None, test: str | None) -> dict[str, str]:
    from jinja2 import Environment, FileSystemLoader, StrictUndefined

    task = "images" if train else "demo"
    templates = Environment(
        loader=FileSystemLoader(TEMPLATES),
        undefined=StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
        finalize=lambda value: value if isinstance(value, str) else json.dumps(value),
    )
    templates.filters["quoted"] = lambda text: json.dumps(text, ensure_ascii=False)
    by_recipe = {recipe: watched(recipe) for recipe in USUAL_RECIPES}
    tuning: dict[str, object] = {recipe: {} for recipe in USUAL_RECIPES} | preset(task).layer[
        "recipes"
    ]
    values: dict[str, object] = {
        "settings": resolve([task, DEFAULT], assignments=LOCAL_WRITER if train else ()),
        "train": train,
        "test": test,
        "recommended": RECOMMENDED,
        "watched": by_recipe,
        "often_set": {
            section: " ".join(each.often_set)
            for each in declarations().values()
            for section in each.sections
            if each.often_set
        },
        "recipes": dump_yaml({"recipes": tuning}),
    }
    written = parse_yaml(templates.get_template("params.yaml.jinja").render(values, unset=[]), "")
    needed = dict.fromkeys(key.partition(".")[0] for keys in by_recipe.values() for key in keys)
    values["unset"] = [section for section in needed if section not in written]
    return {
        name: templates.get_template(f"{name}.jinja").render(values)
        for name in ("params.yaml", "dvc.yaml")
    } | {
        f"notebooks/{path.name}": path.read_text(encoding="utf-8")
        for path in sorted((TEMPLATES / "notebooks").glob("*.ipynb"))
    }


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


def _as_seen_from(folder: Path, path: Path) -> str:
    path, folder = path.resolve(), folder.resolve()
    return str(path.relative_to(folder) if path.is_relative_to(folder) else path)


def _refuse_tracked(folder: Path, data: Path) -> None:
    """No line of .gitignore holds for a file that Git already tracks."""
    inside = _as_seen_from(folder, data)
    if not (folder / ".git").exists() or Path(inside).is_absolute():
        return
    if _call(folder, "git", "--literal-pathspecs", "ls-files", "--", inside):
        raise InputError(
            f"Git already tracks {data}, and would go on committing it. Nothing was changed. In"
            f" {folder}, first run: git rm -r --cached {shlex.quote(inside)}"
        )


def _allow_only_code(folder: Path) -> None:
    """In a repository that has code, its folders take more of it. Its own rules still hold."""
    tracked = map(PurePosixPath, _call(folder, "git", "ls-files", "-z").split("\0"))
    kinds: dict[str, set[str]] = {}
    for path in tracked:
        if len(path.parts) > 1 and path.suffix in CODE:
            kinds.setdefault(re.sub(r"[\\*?\[ ]", r"\\\g<0>", path.parts[0]), set()).add(
                path.suffix
            )
    rules = ALLOWED
    for top, suffixes in sorted(kinds.items()):
        rules += f"!/{top}/\n/{top}/**\n!/{top}/**/\n"
        rules += "".join(f"!/{top}/**/*{suffix}\n" for suffix in sorted(suffixes))
    file = folder / ".gitignore"
    own = b"\n" + file.read_bytes() if file.exists() else b""
    file.write_bytes(rules.encode() + own)  # later lines outrank earlier ones


def _call(folder: Path, *command: str) -> str:
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    if done.returncode:
        raise InputError(f"`{' '.join(command)}` failed in {folder}.", detail=done.stderr.strip())
    return done.stdout
