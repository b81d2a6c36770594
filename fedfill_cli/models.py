"""`fedfill evaluate`, `predict` and `export-onnx`: using an exported model."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, Option

from fedfill.base.errors import InputError
from fedfill_cli.options import AsJson
from fedfill_cli.reading import ReadingAssignments, as_its_run_reads
from fedfill_cli.terminal import say, show_table

if TYPE_CHECKING:
    from fedfill.apps.inference import Model

ModelDir = Annotated[str, Argument(help="A run's model folder, or the run folder itself.")]
Device = Annotated[Literal["auto", "cpu", "cuda", "mps"], Option(help="Where the model runs.")]
PlugInName = Annotated[
    str | None, Option("--plug-in", metavar="NAME", help="Use this plug-in, instead of choosing.")
]
SkipUnreadable = Annotated[
    bool, Option("--skip-unreadable", help="Leave out files that cannot be read.")
]
GlobalHead = Annotated[bool, Option("--global", help="Use the global head, and no plug-in.")]


def evaluate(
    model_dir: ModelDir,
    data: Annotated[str, Argument(help="Labelled images or clips, in any form of data.train.")],
    as_json: AsJson = False,
    skip_unreadable: SkipUnreadable = False,
    device: Device = "auto",
    plug_in: PlugInName = None,
    global_head: GlobalHead = False,
    assignments: ReadingAssignments = None,
) -> None:
    """Score a model on labelled data, by class and by domain."""
    from fedfill.engine.presentation import percent

    model = _load(model_dir, device, plug_in, global_head)
    with as_its_run_reads(model_dir, assignments or ()) as rules:
        result, head = model.evaluate(data, skip_unreadable, rules, insists=bool(assignments))
    if as_json:
        print(json.dumps(result.model_dump() | (head.facts() if head else {}), indent=1))
        return
    noun = model.classifier.blueprint.medium.kind.noun
    show_table(
        ("class", f"{noun}s", "recall", "precision", "AUROC"),
        (
            (name, s.count, *map(percent, (s.recall, s.precision, s.auroc)))
            for name, s in result.by_class.items()
        ),
    )
    show_table(
        ("domain", f"{noun}s", "accuracy", "balanced", "precision", "AUROC"),
        (
            (name, s.count, *map(percent, (s.accuracy, s.balanced_accuracy, s.precision, s.auroc)))
            for name, s in result.by_domain.items()
        ),
    )
    if absent := [name for name, scores in result.by_class.items() if not scores.count]:
        say(f"There is no {noun} of {', '.join(absent[:20])}, and so no balanced accuracy.")
    say(f"Accuracy {result.accuracy:.1%} on {result.count} {noun}s.")
    if head:
        say(head.in_words())


def predict(
    model_dir: ModelDir,
    paths: Annotated[list[str], Argument(help="Images or clips, or folders or CSV lists of them.")],
    as_json: AsJson = False,
    device: Device = "auto",
    plug_in: PlugInName = None,
    global_head: GlobalHead = False,
    skip_unreadable: SkipUnreadable = False,
    assignments: ReadingAssignments = None,
) -> None:
    """Name the class of each file. A model with plug-ins chooses one for all of them together."""
    model = _load(model_dir, device, plug_in, global_head)
    with as_its_run_reads(model_dir, assignments or ()) as rules:
        predictions, head = model.predict(paths, skip_unreadable, rules, insists=bool(assignments))
    if as_json:
        print(json.dumps([vars(p) | (head.facts() if head else {}) for p in predictions], indent=1))
        return
    rows = ((p.path, p.label, f"{p.scores[p.label]:.1%}") for p in predictions)
    show_table(("path", "label", "probability"), rows, left=2)
    if head:
        say(head.in_words())


def export_onnx(
    model_dir: ModelDir,
    file: Annotated[Path, Argument(help="The .onnx file to write.")],
) -> None:
    """Write a classifier as ONNX, after checking that it gives the same scores."""
    from fedfill.storage.store import Store
    from fedfill.training.onnx_export import INPUT, OUTPUT, to_onnx

    if file.exists():
        raise InputError(f"{file} exists. Choose another name.")
    model = _load(model_dir, "cpu", None, False)
    Store.at(file.parent).write(file.name, to_onnx(model.classifier))
    shape = model.classifier.blueprint.medium.shape
    say(f"Wrote {file}. It takes uint8 {INPUT}, each {shape}, and gives {OUTPUT} by class.")
    if model.store:
        say("It has the global head, and no plug-in.")


def _load(path: str, device: str, plug_in: str | None, global_head: bool) -> "Model":
    from fedfill.apps.inference import Model
    from fedfill.base.hardware import choose_device

    return Model.load(path, choose_device(device), plug_in, global_head)
