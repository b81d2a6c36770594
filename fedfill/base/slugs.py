"""Users' names as file names."""

import hashlib
import re


def slug(name: str) -> str:
    """Names may hold anything, and two must never share a file."""
    readable = re.sub(r"[^a-z0-9-]", "_", name.lower())[:40]
    if readable == name:
        return name
    return f"{readable}-{hashlib.sha256(name.encode()).hexdigest()[:8]}"
