"""What a run's manifests say of each client's ε."""

from collections.abc import Mapping, Sequence

from fedfill.runs.records import Guarantee, RoundRecord


def guarantees(
    manifests: Sequence[RoundRecord], last: Mapping[str, Guarantee]
) -> dict[str, Guarantee]:
    """Empty for a run without any. Whatever once left unprotected has no ε afterwards either."""
    found: dict[str, Guarantee] = {}
    rounds = [(set(each.cohort) - each.excluded.keys(), each.privacy) for each in manifests]
    for trained, told in [*rounds, (set[str](), last)]:  # the last is of scoring the final model
        for name in sorted(trained | told.keys()):
            own = found.setdefault(name, {})
            unprotected: Guarantee = {"weights": None} if name in trained else {}
            news = unprotected | told.get(name, {})
            own |= {part: value for part, value in news.items() if own.get(part, 0) is not None}
    protected = any(value for own in found.values() for value in own.values())
    return dict(sorted(found.items())) if protected else {}
