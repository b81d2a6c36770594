"""What a run's manifests say of each client's ε."""

from collections.abc import Sequence

from fedfill.runs.records import Guarantee, RoundRecord


def guarantees(manifests: Sequence[RoundRecord]) -> dict[str, Guarantee]:
    """Empty for a run without any. Whatever once left unprotected has no ε afterwards either."""
    found: dict[str, Guarantee] = {}
    for manifest in manifests:
        trained = set(manifest.cohort) - manifest.excluded.keys()
        for name in sorted(trained | manifest.privacy.keys()):
            own = found.setdefault(name, {})
            unprotected: Guarantee = {"weights": None} if name in trained else {}
            news = unprotected | manifest.privacy.get(name, {})
            own |= {part: value for part, value in news.items() if own.get(part, 0) is not None}
    protected = any(value for own in found.values() for value in own.values())
    return dict(sorted(found.items())) if protected else {}
