"""`fedfill predict`, `export-onnx` and `export-mlflow`: using an exported model."""

import json
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from fedfill.base.errors import InputError
from fedfill_cli.model_options import Device, GlobalHead, ModelDir, PlugInName, SkipUnreadable, load
from fedfill_cli.options import AsJson
from fedfill_cli.reading import ReadingAssignments, as_its_run_reads
from fedfill_cli.terminal import say, show_table

if TYPE_CHECKING:
    from fedfill.apps.inference.declining import Declining
    from fedfill.apps.inference.prediction import Prediction


def predict(
    model_dir: ModelDir,
    paths: Annotated[list[str], Argument(help="Images or clips, or folders or CSV lists of them.")],
    as_json: AsJson = False,
    to_csv: Annotated[bool, Option("--csv", help="Print CSV, with every class's score.")] = False,
    unsure: Annotated[
        int | None,
        Option(metavar="PERCENT", help="Say so for about this share, of which it is least sure."),
    ] = None,
    none_of_these: Annotated[
        int | None,
        Option(metavar="PERCENT", help="Say so for strangers, and wrongly for about this share."),
    ] = None,
    device: Device = "auto",
    plug_in: PlugInName = None,
    global_head: GlobalHead = False,
    skip_unreadable: SkipUnreadable = False,
    assignments: ReadingAssignments = None,
) -> None:
    """Name the class of each file. A model with plug-ins chooses one for all of them together."""
    from fedfill.apps.inference import prediction
    from fedfill.apps.inference.declining import Declining
    from fedfill.report.spreadsheet import as_csv

    if as_json and to_csv:
        raise InputError("Give --json or --csv, not both.")
    model = load(model_dir, device, plug_in, global_head)
    declining = Declining.at(model, unsure, none_of_these)
    with as_its_run_reads(model_dir, assignments or ()) as rules:
        predictions, head = prediction.predict(
            model, paths, skip_unreadable, rules, bool(assignments), declining
        )
    facts = head.facts() if head else {}
    if as_json:
        unasked = set() if declining else {"declined"}
        found = [{k: v for k, v in vars(p).items() if k not in unasked} for p in predictions]
        print(json.dumps([each | facts for each in found], indent=1))
    elif to_csv:
        rows = [{"path": p.path} | p.row() | facts for p in predictions]
        sys.stdout.buffer.write(as_csv(rows[0], (row.values() for row in rows)))
    else:
        _show(predictions, declining)
        calibration = None if head and head.plug_in else model.classifier.calibration
        say(f"The scores are {calibration.in_words() if calibration else 'not calibrated'}.")
        if model.classifier.blueprint.multi_label:
            say("The probability is that of the whole answer. --csv has each label's.")
        if head:
            say(head.in_words())


def _show(predictions: Sequence["Prediction"], declining: "Declining") -> None:
    rows = (
        (p.path, p.label or f"{p.declined} ({p.likeliest}?)", f"{p.probability:.1%}")
        for p in predictions
    )
    show_table(("path", "label", "probability"), rows, left=2)
    if declining:
        say(f"It declines {sum(bool(p.declined) for p in predictions):,} of {len(predictions):,}.")
    if cut := declining.unsure:
        say(
            f"It is unsure below {100 * cut.sureness:.4g}%. Above that, {cut.accuracy:.1%} of the"
            " validation samples were right."
        )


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
    if model.classifier.blueprint.multi_label:
        say("A label holds where its score is over the one in the file's `thresholds` property.")
    if model.store:
        say("It has the global head, and no plug-in.")


def export_mlflow(
    model_dir: ModelDir,
    folder: Annotated[Path, Argument(help="The new folder to write.")],
) -> None:
    """Write a classifier as an MLflow model, which takes files and answers as predict does."""
    from fedfill.apps.mlflow import export

    export.export_mlflow(model_dir, folder)
    command = shlex.join(["mlflow", "models", "serve", "-m", str(folder), "--env-manager", "local"])
    say(f"Wrote {folder}. To serve it: {command}")
