"""How much of an ε a run has left for further rounds. The clients' own books have the last word."""

from fedfill.runs.privacy.accounting import gaussian_noise
from fedfill.runs.run_folder import RunFolder
from fedfill.settings import Settings

LEAST_LEFT = 0.1  # with less, noise would drown what the rounds gave
MARGIN = 0.02  # as clients differ in their δ


def spent_before(folder: RunFolder, settings: Settings, first_round: int) -> float:
    """The most of any client that is still there."""
    told = [each.privacy for each in folder.manifests()[: first_round - 1]]
    if (summary := folder.summary()).get("rounds", 0) < first_round:
        told.append(summary.get("privacy", {}))  # with what the final score took
    staying = (
        own for by in told for name, own in by.items() if name not in settings.clients.without
    )
    return max((own.get("weights") or 0 for own in staying), default=0)


def share_left(folder: RunFolder, settings: Settings, first_round: int) -> float:
    """As a share of its Rényi divergence, like those of an `Allotment`."""
    whole, delta = settings.privacy.weights_epsilon, settings.privacy.delta
    if not whole or not (spent := spent_before(folder, settings, first_round)):
        return 1
    used = (gaussian_noise(whole, delta, 1) / gaussian_noise(spent, delta, 1)) ** 2
    return max(0, 1 - used - MARGIN)
