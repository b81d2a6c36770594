"""What only the first release, 0.1.0, stored differently. For a site's home, see apps/site/."""

from collections.abc import Iterable, Mapping
from typing import Any

from fedfill.data.holdings import Holdings
from fedfill.runs.damage import require_intact
from fedfill.runs.redaction import Redaction
from fedfill.runs.run_folder import RUN_FILE, SETTINGS_FILE, STINTS_FOLDER, RunFolder
from fedfill.settings.sharing import SharingSettings
from fedfill.storage.store import Store


def summary(stored: dict[str, Any]) -> dict[str, Any]:
    """It left nothing out of training, and so kept no count of that."""
    return stored | {"left_out": stored.get("left_out", {})}


def trained_on_overlap(folder: RunFolder, now: Mapping[str, Holdings]) -> bool:
    """It trained on what overlaps with scored data, so its record has more samples than remain."""
    begun = (record := folder.record()).clients
    # Data may shrink for other reasons in a run that has gone on, or begun from another model.
    has_reasons = record.changes or record.ancestors or (folder / STINTS_FOLDER).names()
    return not has_reasons and any(
        sum(begun[name].train) > sum(now[name].train) for name in begun.keys() & now.keys()
    )


def unsealed(folder: RunFolder, keys: Iterable[str]) -> list[str]:
    """It sealed no file, so nothing shows that these are whole."""
    return [key for key in keys if not folder.seal_of(key)]


def require_intact_model(model: Store) -> None:
    """It kept the digest of a model's weights only in the history of the run around it."""
    if (run := RunFolder(model.url.rpartition("/")[0] or "/")).exists(RUN_FILE):
        require_intact(run, f"{model.name}/")


def disown_remotes(pulled: RunFolder) -> None:
    """It published its settings whole, and a run from those would push back to their author."""
    if pulled.settings().history.remote:
        whole = Redaction.of(pulled, SharingSettings(captions=True, names=True))
        pulled.write(SETTINGS_FILE, whole.content(SETTINGS_FILE, pulled.read(SETTINGS_FILE)))
