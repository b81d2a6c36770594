"""Finding a site's policy. One that its owner meant it to have is never passed over."""

import re
from collections.abc import Sequence
from pathlib import Path

from fedfill.apps.site.policy import Policy
from fedfill.apps.site.state import Remembered
from fedfill.base.errors import InputError, bullets
from fedfill.settings.files import flatten
from fedfill.settings.layers import layered
from fedfill.settings.typed import read_layer

DEFAULT_FILE = Path("site.yaml")
CLOSED = "A site.yaml with the one line `format: 1` is the closed policy."


def find_policy(name: str, home: Path) -> Path | None:
    """For a site that was given no --policy."""
    found = DEFAULT_FILE if DEFAULT_FILE.is_file() else None
    ending = r"(\.txt)?" if found else ".*"  # a backup beside the file in use does no harm
    alike = re.compile(rf"\.?(site|site-{name}|policy)\.(ya?ml|json|toml|txt){ending}", re.I)
    nearby = {path for folder in (Path.cwd(), home) for path in folder.glob("*")}
    others = [
        str(path)
        for path in sorted(nearby)
        if alike.fullmatch(path.name) and not (found and path.exists() and path.samefile(found))
    ]
    if others:
        raise InputError(
            "This would be passed over, as a site reads only ./site.yaml. Rename it, or name the"
            f" right file with --policy:{bullets(others)}"
        )
    return found


def read_policy(file: Path | None, assignments: Sequence[str]) -> Policy:
    policy = layered(Policy, file, assignments)
    if file and all(value is None for value in flatten(read_layer(file, Policy)).values()):
        raise InputError(f"The policy in {file} is empty. Write its rules. {CLOSED}")
    return policy


def require_no_lapse(before: Remembered, file: Path | None, assignments: Sequence[str]) -> None:
    """Without its policy a site would lose its limits on ε, and its least count."""
    if before.policy_file and not file:
        raise InputError(
            f"This site was last started with the policy in {before.policy_file}, and there is no"
            f" site.yaml here. Name the file with --policy. {CLOSED}"
        )
    if before.policy_assigned and not (file or assignments):
        raise InputError(
            "This site was last started with rules given by --set, and has none now. Give them"
            f" again, or write them to site.yaml. {CLOSED}"
        )


def require_decisions(policy: Policy) -> None:
    """Rules for what never leaves would be ignored, and their author most likely expects it to."""
    for name in ("captions", "markers", "language_model"):
        if (stated := getattr(policy, name).model_fields_set) and "send" not in stated:
            raise InputError(
                f"The policy sets {name}.{min(stated)}, but not {name}.send. Add `send: true`"
                f" under `{name}` to let them leave the site, or `send: false`."
            )
