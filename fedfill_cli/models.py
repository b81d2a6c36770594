"""`fedfill predict` and `export-onnx`: using an exported model."""

import json
from pathlib import Path
from typing import Annotated

from typer import Argument

from fedfill.base.errors import InputError
from fedfill_cli.model_options import Device, GlobalHead, ModelDir, PlugInName, SkipUnreadable, load
from fedfill_cli.options import AsJson
from fedfill_cli.reading import ReadingAssignments, as_its_run_reads
from fedfill_cli.terminal import say, show_table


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
    from fedfill.apps.inference import prediction

    model = load(model_dir, device, plug_in, global_head)
    with as_its_run_reads(model_dir, assignments or ()) as rules:
        predictions, head = prediction.predict(
            model, paths, skip_unreadable, rules, insists=bool(assignments)
        )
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
    model = load(model_dir, "cpu", None, False)
    Store.at(file.parent).write(file.name, to_onnx(model.classifier))
    shape = model.classifier.blueprint.medium.shape
    say(f"Wrote {file}. It takes uint8 {INPUT}, each {shape}, and gives {OUTPUT} by class.")
    if model.store:
        say("It has the global head, and no plug-in.")
