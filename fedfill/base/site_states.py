"""Where the sites that this user runs keep what they must never forget."""

from pathlib import Path

from platformdirs import user_state_path


def states_folder() -> Path:
    """It has a folder for each site's name."""
    return user_state_path("fedfill") / "sites"
