"""A client's side of FedMGP. Its prompts are kept by round, and the server says which counts."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from fedfill.base.seeds import derive_seed
from fedfill.data.dataset import Dataset
from fedfill.data.pixel_view import AnyPixels
from fedfill.engine import training_loss
from fedfill.engine.client import Client, ClientOp, Reveals
from fedfill.engine.validation import SERVED, Scores, scores_of
from fedfill.methods.fedmgp import rules
from fedfill.methods.fedmgp.prompted_clip import PromptedClip
from fedfill.methods.fedmgp.records import OWN, Examined, Prompts, Sharing, Slots, Update
from fedfill.methods.fedmgp.settings import FedMgpSettings
from fedfill.runs.models import save_model
from fedfill.runs.run_folder import KEPT_FOLDER, MODEL_FOLDER
from fedfill.storage.message import Message
from fedfill.training.batches import Batch, fetched, shuffled_batches
from fedfill.training.classifier import Classifier, Weights
from fedfill.training.descent import Descent
from fedfill.training.loop import LossMeter, fit
from fedfill.training.tally import NO_ANSWER, Tally

SCORING_BATCH = 32  # each image passes once for every group


def train(client: Client, request: Prompts) -> Update:
    """Train all groups, and select those to share."""
    settings, data = client.settings.section(FedMgpSettings), _shots(client)
    if len(data) < client.limits.least_count:  # the run's shots and classes may leave few
        return Update(count=0)
    prompts, lost = _own_prompts(client, request)
    classifier = client.classifier.with_weights(prompts)
    feature_cosine = _learn(client, classifier, data, meter := LossMeter())
    prompts, sharing = classifier.weights(), dict[Any, Sharing]()
    for modality, groups in prompts.items():
        scores = rules.scores(groups, request.slots[modality]) if request.slots else None
        chosen = rules.select(scores, settings, np.random.default_rng(client.seed(modality)))
        cosines = rules.cosines(groups, groups).double().round(decimals=4).tolist()
        sharing[modality] = Sharing(chosen=chosen, scores=scores, cosines=cosines)
    choices = {modality: each.chosen for modality, each in sharing.items()}
    Message(prompts, choices).write(client.state, _key(client.round))
    return Update(
        prompts={modality: prompts[modality][chosen] for modality, chosen in choices.items()},
        count=len(data),
        sharing=sharing,
        feature_cosine=feature_cosine,
        loss=training_loss.told(client, meter.mean()),
        memory_lost=lost,
    )


def adopt(client: Client, request: Slots) -> Examined:
    """Put each global prompt in the place of the group that filled its slot."""
    kept = Message.read(client.state, _key(client.round))
    prompts = kept.tensors | {
        modality: rules.write_back(kept.tensors[modality], kept.fields[modality], slots)
        for modality, slots in request.slots.items()
    }
    Message(prompts, kept.fields).write(client.state, _key(client.round))
    classifier = client.classifier.with_weights(prompts)
    return Examined(held_back=_on_base(client, classifier, client.data.validation))


def examine(client: Client, request: Prompts) -> Examined:
    """Export the client's own model, which stays with it, and score that."""
    classifier, tested = client.classifier.with_weights(_own_prompts(client, request)[0]), None
    save_model(classifier, client.state / MODEL_FOLDER)
    if test := request.test:
        images = test["pixels"].numpy(), test["labels"].numpy()
        tested = tally_by_halves(classifier, *images, _base_classes(client))
    return Examined(held_back=_on_base(client, classifier, client.data.validation), test=tested)


def score_test_part(client: Client, request: Prompts) -> Scores:
    """The global prompts among all classes, and the client's own among the base classes."""
    if not client.test:
        return Scores()
    shared = with_groups(client.classifier, request.slots or request.initial)
    own = client.classifier.with_weights(_own_prompts(client, request)[0])
    served = scores_of(shared, client.test, SERVED, detailed=True)
    return served + Scores(tallies={OWN: _on_base(client, own, client.test)})


TRAIN = ClientOp("train", train, Prompts, Update, (Reveals.WEIGHTS,))
ADOPT = ClientOp("adopt", adopt, Slots, Examined, (Reveals.SCORES,))
EXAMINE = ClientOp("examine", examine, Prompts, Examined, (Reveals.SCORES,))
TEST = ClientOp("test", score_test_part, Prompts, Scores, (Reveals.SCORES,))


def variant(classifier: Classifier, **changes: Any) -> Classifier:
    blueprint, device = classifier.blueprint.model_copy(update=changes), classifier.device
    return Classifier(blueprint, blueprint.build().to(device), device)


def with_groups(classifier: Classifier, prompts: Weights) -> Classifier:
    """With these prompts, however many groups they are."""
    return variant(classifier, groups=len(next(iter(prompts.values())))).with_weights(prompts)


@torch.no_grad()
def tally_by_halves(
    classifier: Classifier, pixels: AnyPixels, labels: NDArray[np.int64], base: int
) -> Tally:
    """An image of a base class is placed among those, and any other among the novel classes."""
    network, predicted = _network(classifier), np.full(len(labels), NO_ANSWER)
    classes = network.class_features()
    for start in range(0, len(labels), SCORING_BATCH):
        rows = slice(start, start + SCORING_BATCH)
        images = classifier.blueprint.normalise(classifier.images(pixels, rows))
        features = network.image_features(images)
        for half in filter(None, (range(base), range(base, classes.shape[1]))):
            logits = network.combine(features, classes[:, half.start : half.stop])
            answers = classifier.objective.predict(logits.cpu())
            counted = np.isin(labels[rows], half) & (answers != NO_ANSWER)
            predicted[rows][counted] = half.start + answers[counted]
    return Tally.of(predicted, labels, classes.shape[1])


def _own_prompts(client: Client, request: Prompts) -> tuple[Weights, bool]:
    """Also whether it should have had some, and has lost them."""
    if client.settings.section(FedMgpSettings).selection == "all":
        return request.slots or request.initial, False  # even if it had no part in them
    if (number := request.remembered) and client.state.exists(_key(number)):
        return Message.read(client.state, _key(number)).tensors, False
    return request.initial, bool(number)


def _learn(client: Client, classifier: Classifier, data: Dataset, meter: LossMeter) -> float | None:
    """Returns the cosine between the groups' features on the last batch."""
    settings, training = client.settings.section(FedMgpSettings), client.settings.training
    network, seed = _network(classifier), client.seed("training")
    random, changes = (np.random.default_rng(s) for s in (seed, derive_seed(seed, "augment")))
    augment = classifier.blueprint.medium.augmenter(training.augmentation, changes)
    weight = settings.diversity * (1 if settings.direction == "apart" else -1)
    if network.visual is not None:
        network.visual.register_hook(lambda gradient: settings.visual_rate * gradient)
    prompted: list[torch.Tensor] = []  # the latest features, of the modalities that have prompts

    def loss(batch: Batch) -> torch.Tensor:
        """Each group classifies by itself, and all are kept unlike one another."""
        images = classifier.blueprint.normalise(augment(batch[0]))
        features = network.image_features(images), network.class_features(_base_classes(client))
        prompts = network.visual, network.text
        prompted[:] = [f for f, own in zip(features, prompts, strict=True) if own is not None]
        logits, targets = network.group_logits(*features), batch[1].repeat(settings.groups)
        error = classifier.objective.loss(logits.flatten(0, 1), targets, training.label_smoothing)
        meter.add(error, len(images))
        alike = torch.stack([rules.likeness(each, settings.penalty) for each in prompted])
        return error + weight * alike.mean()

    descent = Descent(network.named_parameters(), training, client.round, {})
    for _ in range(training.epochs):
        batches = shuffled_batches(len(data), training.batch_size, random)
        fit(descent, fetched(classifier, data.pixels, data.labels, batches), loss)
    cosine = torch.stack([rules.likeness(each.detach(), "cosine") for each in prompted]).mean()
    told = settings.groups > 1 and len(batches[-1]) >= client.limits.least_count
    return float(cosine) if told and cosine.isfinite() else None


def _shots(client: Client) -> Dataset:
    """The same images in every round."""
    data, shots = client.data.train, client.settings.section(FedMgpSettings).shots
    random = np.random.default_rng(derive_seed(client.settings.seed, client.name, "shots"))
    order = random.permutation(len(data))
    by_class = [order[data.labels[order] == c][:shots] for c in range(_base_classes(client))]
    return data[np.sort(np.concatenate(by_class))]


def _on_base(client: Client, classifier: Classifier, data: Dataset) -> Tally:
    base = _base_classes(client)
    among = data.labels < base
    data = data[among & (among.sum() >= client.limits.least_count)]
    return tally_by_halves(classifier, data.pixels, data.labels, base)


def _base_classes(client: Client) -> int:
    classes = len(client.classifier.blueprint.classes)
    return client.settings.section(FedMgpSettings).base_classes(classes)


def _network(classifier: Classifier) -> PromptedClip:
    assert isinstance(classifier.network, PromptedClip)
    return classifier.network


def _key(number: int) -> str:
    return f"{KEPT_FOLDER}/prompts-{number:04}.safetensors"
