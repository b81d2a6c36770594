"""`fedfill evaluate`: how good an exported model is."""

import json
from typing import Annotated

from typer import Argument

from fedfill_cli.model_options import Device, GlobalHead, ModelDir, PlugInName, SkipUnreadable, load
from fedfill_cli.options import AsJson
from fedfill_cli.reading import ReadingAssignments, as_its_run_reads
from fedfill_cli.terminal import say, show_table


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
    from fedfill.apps.inference import evaluation
    from fedfill.engine.presentation import percent

    model = load(model_dir, device, plug_in, global_head)
    with as_its_run_reads(model_dir, assignments or ()) as rules:
        result, head = evaluation.evaluate(
            model, data, skip_unreadable, rules, insists=bool(assignments)
        )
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
