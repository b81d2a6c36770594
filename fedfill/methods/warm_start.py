"""GPT-FL (Zhang et al., 2023): train on synthetic images, and begin round 1 from that model."""

import logging
import math
from itertools import cycle, islice

import numpy as np

from fedfill.federation.round import Mail, Round
from fedfill.methods import validation
from fedfill.methods.generation import supply
from fedfill.methods.generation.records import Details, Script, Supply, Update, WarmStart
from fedfill.methods.global_state import GlobalState
from fedfill.pool.members import Member
from fedfill.storage.message import Message
from fedfill.storage.records import PoolChange
from fedfill.storage.run_folder import PROMPTS_FILE
from fedfill.training import metrics
from fedfill.training.aggregation import find_fault
from fedfill.training.synthetic import Deck, pretrain
from fedfill.training.tally import Tally

UPDATE = "update"
WARM = "warm"
MOST_CAPTIONS = 40  # every image's record repeats those that its prompt came from
LEAST_LEAD = 0.1  # of the way from chance to no errors
LEAST_DEVIATIONS = 3

logger = logging.getLogger(__name__)


def shares(total: int, parts: int) -> list[int]:
    """As even as they can be, the larger ones first."""
    return [len(range(part, total, parts)) for part in range(parts)]


def write_prompts(at: Round, summaries: Mail) -> str:
    """One for each image. The images of a class take turns among its distinct prompts."""
    with at.step("prompt"):
        run, settings, names = at.run, at.run.settings.warm_start, at.run.data.classes.names
        captions = supply.captions_in(at, summaries, sorted(summaries))
        order = np.random.default_rng(at.seed("captions")).permutation(len(captions))
        captions = [captions[place] for place in sorted(order[:MOST_CAPTIONS])]
        writer = run.backends.writer if run.settings.warm_start_writes else None
        count = min(settings.prompts_per_class, math.ceil(settings.images / len(names)))
        script = supply.write_script(at, writer, names, count, captions)
        distinct = {(prompt.label, prompt.text): prompt for prompt in script.prompts}.values()
        script.prompts = [
            prompt
            for name, share in zip(names, shares(settings.images, len(names)), strict=True)
            for prompt in islice(cycle([each for each in distinct if each.label == name]), share)
        ]
        at.files.save(PROMPTS_FILE, script)
        return PROMPTS_FILE


def generate(at: Round, script_key: str) -> str:
    with at.step("generate"):
        script = at.files.load(script_key, Script)
        guidance = at.run.settings.warm_start.guidance
        drawn = supply.draw_missing(at, script, [None] * len(script.prompts), guidance)
        return at.save("supply", drawn)


def warm_up(at: Round, supply_key: str) -> str:
    """Train on what was drawn, and offer the model to the clients to score."""
    with at.step("warm start"):
        run, keys = at.run, at.load(supply_key, Supply).drawn(at.number)
        classifier = run.classifier.with_weights(run.classifier.weights())
        if keys:
            logger.info("Training on %d synthetic samples.", len(keys))
            deck = Deck(*run.pool_pixels(keys), run.settings.warm_start, at.seed("warm start"))
            pretrain(classifier, deck, run.cancellation)
        validation.offer(at, {WARM: classifier.weights()}, validation.PROBE)
        return at.post(WARM, Message(classifier.weights()))


def settle(at: Round, script_key: str, supply_key: str, warm_key: str, replies: Mail) -> str:
    """Decide whether the round begins from the warm model, and fill the pool either way."""
    run, drawn, weights = at.run, at.load(supply_key, Supply), at.read(warm_key).tensors
    pool, cold = [Member(**dict(key)) for key in drawn.drawn(at.number)], run.classifier.weights()
    verdict = WarmStart(images=len(pool))
    if tallies := validation.collect(at, replies, [WARM])[WARM]:
        total = Tally.total(tallies.values())
        verdict.accuracy, verdict.balanced_accuracy = total.accuracy, total.balanced_accuracy
        counts = zip(run.data.classes.names, total.right, total.seen, strict=True)
        verdict.recall = {name: right / seen for name, right, seen in counts if seen}
        verdict.bar = bar(total.seen)
    if run.data.test is not None:  # for the report alone
        verdict.test_accuracy = metrics.tally(
            run.classifier.with_weights(weights), run.data.test
        ).accuracy
    wanted = verdict.useful or not run.settings.warm_start.guarded
    verdict.used = bool(wanted and pool and not find_fault(weights, cold))
    at.begin_from(GlobalState(weights if verdict.used else cold).to_message())
    details = Details(
        writing=at.files.load(script_key, Script).tally, supply=drawn, warm_start=verdict
    )
    change = PoolChange(added={member.id: member.label for member in pool})
    return at.save(UPDATE, Update(pool=pool, change=change, details=details))


def bar(seen: list[int], deviations: float = LEAST_DEVIATIONS) -> float:
    """The balanced accuracy that guessing would not reach on so many images of each class."""
    present = [count for count in seen if count]
    chance = 1 / len(present)
    deviation = chance * math.sqrt(chance * (1 - chance) * sum(1 / count for count in present))
    return chance + max(LEAST_LEAD * (1 - chance), deviations * deviation)
