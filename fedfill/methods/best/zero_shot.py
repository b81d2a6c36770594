"""For a class that no client holds: what a model that needs only its name would find of it."""

import numpy as np

from fedfill.base import incidents
from fedfill.base.errors import InputError
from fedfill.engine.run import Run
from fedfill.synthesis.zero_shot import zero_shot_labels


def recall_of_absent(run: Run, counts: dict[str, int]) -> dict[str, float]:
    classes, test = run.data.classes, run.data.test
    absent = [place for place, name in enumerate(classes.names) if not counts[name]]
    if test is None or not run.settings.reads("scorer"):
        return {}
    if not len(test := test[np.isin(test.labels, absent)]):
        return {}
    try:
        answers = zero_shot_labels(
            run.backends.scorer, run.settings.prompts.template, classes, test
        )
    except InputError as error:  # the model itself is finished
        incidents.report(f"There is no zero-shot score. {error}")
        return {}
    return {
        classes.names[label]: float((answers[test.labels == label] == label).mean())
        for label in np.unique(test.labels)
    }
