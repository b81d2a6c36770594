"""The most that a run can use, if every class is weak in every round and every try fails."""

from dataclasses import dataclass

from fedfill.settings import Settings
from fedfill.synthesis.budget import Spending
from fedfill.synthesis.prompts.writing import CAPTION_BYTES, overhead


@dataclass(frozen=True)
class Demand:
    """For synthetic samples. All but `occasions` are for one of them."""

    occasions: int
    images: int
    prompts_per_class: int  # from a language model
    captions: int  # that it may be shown


@dataclass(frozen=True)
class Ceiling:
    images: int  # if each is drawn at the first try
    image_requests: int
    llm_requests: int
    llm_tokens: int
    money: float | None  # None where a paid service has no price in the settings


@dataclass(frozen=True)
class Forecast:
    bytes_each: int = 0  # of tensors, to and from a client that trains in a round
    demands: tuple[Demand, ...] = ()
    ceiling: Ceiling | None = None  # of a method that calls a language model for other ends
    remarks: tuple[str, ...] = ()
    bytes_to_all: int = 0  # to every client in every round, to validate
    bytes_once: int = 0  # to and from every client, in a first round in which none trains
    trains: bool = True  # in any round
    may_stop: bool = False  # before the last round
    checkpoint_bytes: int = 0
    descends_plainly: bool = False  # as `train_locally` does, by which its time is then estimated
    server_samples: int = 0  # that the server trains on in all, counting repeats

    def training_rounds(self, settings: Settings) -> int:
        return settings.rounds - bool(self.bytes_once) if self.trains else 0


def ceiling_of(demands: tuple[Demand, ...], settings: Settings, classes: int) -> Ceiling:
    prompts, images = settings.prompts, sum(each.occasions * each.images for each in demands)
    image_requests = images * settings.generator.attempts
    if (budget := settings.budget.max_images) is not None:
        images, image_requests = min(images, budget), min(image_requests, budget)
    requests = tokens = 0
    for demand in demands if prompts.writer != "template" else ():
        if not (each := demand.prompts_per_class):
            continue
        # An endpoint gets all captions in one request per class; a local model one per prompt.
        per_class, shown = (1, demand.captions) if prompts.writer == "openai" else (each, 1)
        requests += (count := demand.occasions * classes * per_class * prompts.attempts)
        caption_tokens = shown * CAPTION_BYTES  # no token is shorter than a byte
        tokens += count * (
            overhead(prompts) + caption_tokens + each // per_class * prompts.max_tokens
        )
    if (budget := settings.budget.max_tokens) is not None:
        tokens = min(tokens, budget)
    money = Spending(image_requests, tokens).money(settings)
    if (most := settings.budget.max_money) is not None:
        money = min(money, most)
    return Ceiling(images, image_requests, requests, tokens, None if settings.unpriced() else money)
