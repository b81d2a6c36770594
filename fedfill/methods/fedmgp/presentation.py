"""What a FedMGP run's report shows: which groups were shared when, and how alike they are."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np

from fedfill.engine.presentation import Figure, Presentation, Summary
from fedfill.methods.fedmgp.records import Details, Modality, Sharing
from fedfill.methods.fedmgp.settings import FedMgpSettings
from fedfill.runs.run_folder import RunFolder

OWN_SCORES = ("local", "base", "novel", "cm")
MOST_CLIENTS = 20
MOST_ROUNDS = 20  # the latest


@dataclass(frozen=True)
class ModalityView:
    name: Modality
    shared: dict[str, list[list[int]]]  # by client and round, the groups that it uploaded
    counts: list[int]  # by group, over all rounds and clients
    cosines: list[list[float]]  # the mean over clients' latest prompts
    cosine_by_round: list[float | None]
    score_if_overwritten: float | None  # of groups that took a global prompt the last time
    score_of_others: float | None


@dataclass(frozen=True)
class GroupView:
    rounds: range
    modalities: list[ModalityView]
    feature_cosine_by_round: list[float | None]

    @classmethod
    def read(cls, folder: RunFolder) -> "GroupView":
        rounds = [Details(**each.details) for each in folder.manifests()]
        groups, shown = folder.settings().section(FedMgpSettings).groups, rounds[-MOST_ROUNDS:]
        views = [_view(name, rounds, groups) for name in ("text", "visual")]
        return cls(
            rounds=range(len(rounds) - len(shown) + 1, len(rounds) + 1),
            modalities=[view for view in views if view],
            feature_cosine_by_round=[
                _mean([c.feature_cosine for c in each.clients.values()]) for each in shown
            ],
        )


class Groups(Presentation):
    template = Path(__file__).parent / "templates/panels.html"
    figures = (
        *(Figure(key, decisive=key in ("local", "cm")) for key in OWN_SCORES),
        Figure("zero_shot_cm", start_of=("cm", "zero-shot")),
    )

    def view(self, folder: RunFolder) -> dict[str, Any]:
        return {"groups": GroupView.read(folder)}

    def findings(self, summary: Summary) -> list[str]:
        own = (f"{key} {summary[key]:.1%}" for key in OWN_SCORES if summary[key] is not None)
        plain = summary["zero_shot_cm"]
        zero_shot = "" if plain is None else f" The zero-shot cm is {plain:.1%}."
        return [f"With clients' own prompts: {', '.join(own) or 'no score'}.{zero_shot}"]


PRESENTATION = Groups()


def _view(name: Modality, rounds: Sequence[Details], groups: int) -> ModalityView | None:
    by_round = [
        {
            c: t.sharing[name]
            for c, t in each.clients.items()
            if _is_whole(t.sharing.get(name), groups)
        }
        for each in rounds
    ]
    latest: dict[str, Sharing] = {}
    overwritten, others = list[float](), list[float]()
    for each in by_round:
        for client, sharing in each.items():
            for group, score in enumerate(sharing.scores or () if client in latest else ()):
                (overwritten if group in latest[client].chosen else others).append(score)
        latest |= each
    if not latest:
        return None
    shown, pairs = by_round[-MOST_ROUNDS:], np.triu_indices(groups, 1)
    uploads = [group for each in by_round for sharing in each.values() for group in sharing.chosen]
    return ModalityView(
        name=name,
        shared={
            client: [each[client].chosen if client in each else [] for each in shown]
            for client in sorted(latest)[:MOST_CLIENTS]
        },
        counts=[uploads.count(group) for group in range(groups)],
        cosines=np.mean([sharing.cosines for sharing in latest.values()], axis=0).tolist(),
        cosine_by_round=[
            _mean([c for sharing in each.values() for c in np.array(sharing.cosines)[pairs]])
            for each in shown
        ],
        score_if_overwritten=_mean(overwritten),
        score_of_others=_mean(others),
    )


def _is_whole(sharing: Sharing | None, groups: int) -> bool:
    """Sites report these figures of themselves, and a fork may have inherited others."""
    return bool(sharing and [len(row) for row in sharing.cosines] == [groups] * groups)


def _mean(values: Sequence[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return fmean(known) if known else None
