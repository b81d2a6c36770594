"""In a simulation: each site's own head beside the federation's, on that site's test data."""

from collections import Counter

from fedfill.engine.run import Run
from fedfill.methods.frozen.client import sums_of, tried, try_heads
from fedfill.methods.frozen.discriminant import SHRINKAGES
from fedfill.methods.frozen.messages import REAL, Pooled, Trials
from fedfill.methods.frozen.records import Contest
from fedfill.training.classifier import Classifier
from fedfill.training.metrics import tally


def contests(run: Run, model: Classifier) -> dict[str, Contest]:
    """Of the clients that have their domains to themselves."""
    test, start, found = run.data.test, run.classifier, {}
    domains = {name: set(own.train.domains) for name, own in run.data.clients.items()}
    holders = Counter(domain for own in domains.values() for domain in own)
    for name, own in domains.items():
        if test is None or len(own) != 1 or holders[domain := min(own)] > 1:
            continue
        if not len(local := test[test.domains == domain]):
            continue
        pooled = Pooled.of(sums_of(start, data := run.data.clients[name].train))
        some = tried(data, pooled.real)
        head, _ = (try_heads(start, some, pooled) if len(some) else Trials.none()).best(REAL)
        alone = start.with_weights(start.with_head(pooled.discriminants[0].head(SHRINKAGES[head])))
        (by_itself, seen), (together, _) = (tally(each, local).counts for each in (alone, model))
        found[name] = Contest(seen=seen, alone=by_itself, together=together)
    return found
