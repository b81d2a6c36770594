"""Flick ("Empowering Federated Learning with Commonsense Knowledge").

`method` has the round, `steps` and `client` its two sides, and `rules` and `fine_tuning` the
mathematics. docs/flick.md says where this departs from the paper.
"""

from fedfill.methods.flick.settings import FlickSettings
from fedfill.settings.declaration import Declaration, always, generation, require_generator

METHOD = Declaration(
    name="flick",
    code="fedfill.methods.flick.method:Flick",
    builds_on="fedavg",
    sections={"flick": FlickSettings},
    often_set=("images_per_class", "pool_per_class", "accuracy_threshold", "retrieval_threshold"),
    reads=always("flick")
    | {"embedder": lambda settings: settings.section(FlickSettings).retrieve}
    | generation(
        writes=lambda settings: settings.section(FlickSettings).commonsense,
        captions=lambda settings: settings.section(FlickSettings).captions,
    ),
    check=lambda settings: require_generator(settings, "flick"),
)
