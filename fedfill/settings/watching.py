"""What a DVC stage must watch in params.yaml, by what its recipe's methods declare."""

from fedfill.settings.layers import identity_of
from fedfill.settings.presets import in_order
from fedfill.settings.registry import PLAIN, declarations, lineage
from fedfill.settings.section import Role
from fedfill.settings.whole import keys_with, may_read

# `format` has one value, and a file that contradicts a recipe's `method` is refused.
FIXED = {"format", "method"}


def watched(recipe: str) -> list[str]:
    """Whole sections, so that a key which is added to one later is seen too."""
    presets = in_order([recipe])
    identity = identity_of(presets)
    methods = lineage(identity.get("method", PLAIN))
    for each in declarations().values():  # the file may switch on what the recipe leaves open
        fits = any(each.builds_on == other.name for other in methods)
        if each.switch and fits and identity.get(each.switch, True):
            methods.append(each)
    keys = (key for key in may_read(methods) if key not in keys_with(Role.NO_EFFECT) | FIXED)
    sections = dict.fromkeys(key.partition(".")[0] for key in keys)
    return [*sections, *(f"recipes.{each.name}" for each in presets)]
