"""The most that a run can use, if every class is weak in every round and every try fails."""

from dataclasses import dataclass

from fedfill.methods.warm_start import MOST_CAPTIONS
from fedfill.settings import Settings
from fedfill.synthesis.budget import Spending
from fedfill.synthesis.prompts.writing import CAPTION_BYTES, REQUEST_TOKENS


@dataclass(frozen=True)
class Ceiling:
    images: int  # if each is drawn at the first try
    image_requests: int
    llm_requests: int
    llm_tokens: int
    money: float | None  # None where a paid service has no price in the settings


def ceiling(settings: Settings, classes: int, most_captions: int) -> Ceiling:
    prompts, generator, warm = settings.prompts, settings.generator, settings.warm_start
    rounds = settings.rounds - warm.enabled if settings.method == "flick" else 0
    images = rounds * classes * settings.flick.images_per_class + warm.enabled * warm.images
    image_requests = images * generator.attempts
    if (budget := settings.budget.max_images) is not None:
        images, image_requests = min(images, budget), min(image_requests, budget)

    writing = [
        (rounds * settings.flick.commonsense, settings.flick.images_per_class, most_captions),
        (settings.warm_start_writes, warm.prompts_per_class, MOST_CAPTIONS * warm.captions),
    ]
    requests = tokens = 0
    for occasions, each, captions in writing if prompts.writer != "template" else ():
        # An endpoint gets all captions in one request per class; a local model one per prompt.
        per_class, shown = (1, captions) if prompts.writer == "openai" else (each, 1)
        requests += (count := occasions * classes * per_class * prompts.attempts)
        caption_tokens = shown * CAPTION_BYTES  # no token is shorter than a byte
        tokens += count * (REQUEST_TOKENS + caption_tokens + each // per_class * prompts.max_tokens)
    if (budget := settings.budget.max_tokens) is not None:
        tokens = min(tokens, budget)

    money = Spending(image_requests, tokens).money(settings)
    if (most := settings.budget.max_money) is not None:
        money = min(money, most)
    return Ceiling(images, image_requests, requests, tokens, None if settings.unpriced() else money)
