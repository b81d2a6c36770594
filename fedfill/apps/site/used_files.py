"""A site's files, by what each of its runs did with them. It needs no model and no coordinator."""

import json
from collections.abc import Sequence
from pathlib import Path

from fedfill.apps.inference.rules import reading_from
from fedfill.apps.inference.used_files import Digests, UsedFile
from fedfill.apps.site.policy_file import read_policy
from fedfill.apps.site.state import SiteState
from fedfill.base.errors import InputError, suggest
from fedfill.base.site_states import states_folder
from fedfill.data.modality import Medium
from fedfill.engine.models import blueprint_type
from fedfill.runs.usage import USAGE_FOLDER, listed_blueprint, read_uses
from fedfill.settings.data import DataSettings


def used_files(name: str, source: str, assignments: Sequence[str]) -> list[UsedFile]:
    """The latest run comes last. Without assignments, the data is read as the policy says."""
    if name not in (known := [each.name for each in states_folder().glob("*")]):
        raise InputError(f"No site {name} has run as this user here. {suggest(name, known)}")
    state = SiteState(name)
    lists = sorted(state.path.glob(f"{USAGE_FOLDER}/*.parquet"), key=lambda p: p.stat().st_mtime)
    if not lists:
        raise InputError(f"{name} has listed nothing yet. It does so as it answers a run's calls.")
    rules = DataSettings(**reading_from(assignments)) if assignments else _last_rules(state)

    media = {each.stem: _medium(state, each.stem) for each in lists}
    digests = {
        medium: Digests.of(source, medium, rules, insists=bool(assignments))
        for medium in dict.fromkeys(media.values())
    }
    return [
        file
        for run, medium in media.items()
        for file in digests[medium].used({run: read_uses(state.folder, run)}, run)
    ]


def _last_rules(state: SiteState) -> DataSettings:
    file = state.remembered().policy_file
    return DataSettings(**dict(read_policy(Path(file) if file else None, ()).data))


def _medium(state: SiteState, run: str) -> Medium | None:
    if not (told := listed_blueprint(state.folder, run)):
        return None
    return blueprint_type(json.loads(told)["kind"]).model_validate_json(told).medium
