"""`fedfill evaluate`: how good an exported model is."""

import json
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from fedfill_cli.model_options import (
    Device,
    GlobalHead,
    ModelDir,
    OwnRun,
    PlugInName,
    SkipUnreadable,
)
from fedfill_cli.options import AsJson, ReadingAssignments
from fedfill_cli.terminal import say, show_table

if TYPE_CHECKING:
    from fedfill.apps.inference.evaluation import Assessment


def evaluate(
    model_dir: ModelDir,
    data: Annotated[str, Argument(help="Labelled images or clips, in any form of data.train.")],
    as_json: AsJson = False,
    against: Annotated[
        str | None, Option(metavar="MODEL", help="Pair it with this one, sample by sample.")
    ] = None,
    run: OwnRun = None,
    skip_unreadable: SkipUnreadable = False,
    device: Device = "auto",
    plug_in: PlugInName = None,
    global_head: GlobalHead = False,
    assignments: ReadingAssignments = None,
) -> None:
    """Score a model on labelled data. What it was trained on is scored apart."""
    from fedfill.apps.model import Model

    model = Model(model_dir, device=device, plug_in=plug_in, global_head=global_head)
    other = Model(against, device=device) if against else None
    result = model.evaluate(
        data, against=other, run=run, skip_unreadable=skip_unreadable, settings=assignments
    )
    if as_json:
        print(json.dumps(result.facts(), indent=1))
        return
    _show_tables(result, model.noun)
    for sentence in _sentences(result, model.noun):
        say(sentence)
    if against and result.against:
        say(result.against.in_words(model_dir, against, model.noun))
    if result.doubt_of_other:
        say(f"{against} may have been trained on some of these: {result.doubt_of_other}.")


def _show_tables(result: "Assessment", noun: str) -> None:
    from fedfill.engine.presentation import percent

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


def _sentences(result: "Assessment", noun: str) -> Iterator[str]:
    if absent := [name for name, scores in result.by_class.items() if not scores.count]:
        yield f"There is no {noun} of {', '.join(absent[:20])}, and so no balanced accuracy."
    headline = f"Accuracy {result.accuracy:.1%} on {result.count} {noun}s"
    if result.scored_on:
        yield f"{headline}. It was trained on them all, or on their patients, so this is no test."
    elif result.trained_on:
        yield f"{headline} that it was not trained on."
        apart = {"that it was trained on": result.trained_on}
        apart |= {"of the same patients": result.same_patients} if result.same_patients else {}
        for which, scores in apart.items():
            yield f"Apart from those: {scores.accuracy:.1%} on {scores.count} {noun}s {which}."
    else:
        yield f"{headline}."
    if result.validated_on:
        yield (
            f"{result.validated_on} of the {result.count} were validation data, which can steer"
            " training."
        )
    if result.doubt:
        yield f"It may have been trained on some of the {result.count}: {result.doubt}."
    if result.head:
        yield result.head.in_words()
