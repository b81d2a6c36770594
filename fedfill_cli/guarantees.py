"""What `fedfill check` says of secure sums and of each client's ε."""

import logging
from dataclasses import asdict

from pydantic import ValidationError

from fedfill.engine.client import Reveals
from fedfill.engine.method import method_of
from fedfill.engine.privacy_forecast import Outlook, Party, outlooks
from fedfill.engine.run import Loaded
from fedfill.engine.transports.protocol import Card, reveals
from fedfill.engine.transports.sites import mailboxes
from fedfill_cli.terminal import say, show_table

MOST_ROWS = 100
MOST_NAMED = 10
USES = {
    "sums": "the sums",
    "choice": "choosing a head",
    "training": "DP-SGD",
    "rounds": "scoring the rounds",
    "calibration": "calibration",
    "final": "the final score",
}

logger = logging.getLogger("fedfill")


def show_guarantees(run: Loaded) -> None:
    settings, cards = run.settings, _cards(run)
    demanding = [name for name, card in cards.items() if card.secure_sums]
    if run.secure:
        say("Sums are secure: the server sees no single client's update.")
    elif demanding and reveals(settings, Reveals.WEIGHTS):
        logger.warning("This run will be refused by %s, for lack of secure sums.", _some(demanding))
    if not settings.reads("privacy") or not (parties := _parties(run, cards)):
        return
    found, shares = outlooks(run, parties), method_of(settings).allotment(run)
    show_table(
        ("client", "patients", "ε", "δ", "its noise on sums", "on gradients"),
        (
            (name, parties[name].patients, f"{own.epsilon:g}", f"{own.delta:g}", *_noises(own))
            for name, own in list(found.items())[:MOST_ROWS]
        ),
    )
    by_use = asdict(shares) | {"training": shares.training}
    uses = ", ".join(f"{by_use[use]:.0%} on {words}" for use, words in USES.items() if by_use[use])
    say(f"Noise is a deviation, where one patient counts as 1. The budget goes {uses}.")
    if cards:
        say("A site's patients are taken to be its files, less what it holds back.")
    if small := [name for name, own in found.items() if own.too_small]:
        sharing = "" if run.secure or not shares.sums else " With --preset secure they share it."
        logger.warning(
            "Too few patients to learn anything through this noise at %s.%s", _some(small), sharing
        )


def _cards(run: Loaded) -> dict[str, Card]:
    cards, sites = {}, run.settings.sites
    for peer in mailboxes(sites.exchange, sites).discover() if sites.exchange else ():
        try:
            if not peer.trouble() and peer.heartbeat:
                cards[peer.name] = Card.model_validate(peer.heartbeat.offer)
        except ValidationError:
            logger.warning("%s does not say what its policy demands.", peer.name)
    return cards


def _parties(run: Loaded, cards: dict[str, Card]) -> dict[str, Party]:
    """Those to which an ε applies: the run's, or a site's own."""
    asked = run.settings.privacy.weights_epsilon
    sizes = {
        n: (len(set(own.train.groups())), len(own.train)) for n, own in run.data.clients.items()
    }
    sizes |= {name: (card.samples, card.samples) for name, card in cards.items()}
    limits = {name: (asked, cards[name].epsilon if cards else None) for name in sizes}
    return {n: Party(*sizes[n], min(filter(None, both))) for n, both in limits.items() if any(both)}


def _noises(own: Outlook) -> list[str]:
    return ["" if each is None else f"{each:.2f}" for each in (own.on_sums, own.on_gradients)]


def _some(names: list[str]) -> str:
    return ", ".join(names[:MOST_NAMED]) + " and others" * (len(names) > MOST_NAMED)
