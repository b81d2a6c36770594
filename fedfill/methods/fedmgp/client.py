"""A client's side of FedMGP. Its prompts are kept by round, and the server says which counts."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn import functional

from fedfill.data.dataset import Dataset
from fedfill.data.pixel_view import AnyPixels
from fedfill.federation.client import Client
from fedfill.methods.fedmgp import rules
from fedfill.methods.fedmgp.records import INITIAL, OWN, SLOTS, Examined, Sharing, Trained
from fedfill.methods.validation import SERVED, Validated
from fedfill.seeds import derive_seed
from fedfill.storage.message import Message
from fedfill.storage.run_folder import KEPT_FOLDER, MODEL_FOLDER
from fedfill.training.batches import shuffled_batches
from fedfill.training.classifier import Classifier, Weights
from fedfill.training.descent import Descent
from fedfill.training.export import save_model
from fedfill.training.metrics import tally
from fedfill.training.networks import build_network
from fedfill.training.prompted_clip import PromptedClip
from fedfill.training.tally import Tally

SCORING_BATCH = 32  # each image passes once for every group


def train(client: Client, request: Message) -> Message:
    settings, data = client.settings.fedmgp, _shots(client)
    if len(data) < client.limits.least_count:  # the run's shots and classes may leave few
        return Message(fields=Trained(count=0).model_dump())
    prompts, lost = own_prompts(client, request)
    classifier = client.classifier.with_weights(prompts)
    feature_cosine = _descend(client, classifier, data)
    prompts, slots, sharing = classifier.weights(), request.part(SLOTS), {}
    for modality, groups in prompts.items():
        scores = rules.scores(groups, slots[modality]) if slots else None
        chosen = rules.select(scores, settings, np.random.default_rng(client.seed(modality)))
        cosines = rules.cosines(groups, groups).double().round(decimals=4).tolist()
        sharing[modality] = Sharing.model_construct(chosen=chosen, scores=scores, cosines=cosines)
    choices = {modality: each.chosen for modality, each in sharing.items()}
    Message(prompts, choices).write(client.state, _key(client.round))
    reply = Trained(count=len(data), feature_cosine=feature_cosine, memory_lost=lost)
    return Message(
        {modality: prompts[modality][chosen] for modality, chosen in choices.items()},
        reply.model_dump() | {"sharing": {m: each.model_dump() for m, each in sharing.items()}},
    )


def adopt(client: Client, request: Message) -> Message:
    """Put each global prompt in the place of the group that filled its slot."""
    kept = Message.read(client.state, _key(client.round))
    prompts = kept.tensors | {
        modality: rules.write_back(kept.tensors[modality], kept.fields[modality], slots)
        for modality, slots in request.part(SLOTS).items()
    }
    Message(prompts, kept.fields).write(client.state, _key(client.round))
    examined = Examined(held_back=_held_back(client, client.classifier.with_weights(prompts)))
    return Message(fields=examined.model_dump())


def examine(client: Client, request: Message) -> Message:
    """Export the client's own model, which stays with it, and score that."""
    classifier = client.classifier.with_weights(own_prompts(client, request)[0])
    save_model(classifier, client.state / MODEL_FOLDER)
    examined = Examined(held_back=_held_back(client, classifier))
    if test := request.part("test"):
        images = test["pixels"].numpy(), test["labels"].numpy()
        examined.test = tally_by_halves(classifier, *images, _base_classes(client))
    return Message(fields=examined.model_dump())


def score_test_part(client: Client, request: Message) -> Message:
    """The global prompts among all classes, and the client's own among the base classes."""
    tallies = {}
    if client.test:
        shared = with_groups(client.classifier, request.part(SLOTS) or request.part(INITIAL))
        own = client.classifier.with_weights(own_prompts(client, request)[0])
        tallies = {SERVED: tally(shared, client.test), OWN: _on_base(client, own, client.test)}
    return Message(fields=Validated(tallies=tallies).model_dump())


def variant(classifier: Classifier, **changes: Any) -> Classifier:
    blueprint, device = classifier.blueprint.model_copy(update=changes), classifier.device
    return Classifier(blueprint, build_network(blueprint, pretrained=False).to(device), device)


def with_groups(classifier: Classifier, prompts: Weights) -> Classifier:
    """With these prompts, however many groups they are."""
    return variant(classifier, groups=len(next(iter(prompts.values())))).with_weights(prompts)


def own_prompts(client: Client, request: Message) -> tuple[Weights, bool]:
    """Also whether it should have had some, and has lost them."""
    if client.settings.fedmgp.selection == "all":  # even if it was absent when they were made
        return request.part(SLOTS) or request.part(INITIAL), False
    number = int(request.fields["remembered"])
    if number and client.state.exists(_key(number)):
        return Message.read(client.state, _key(number)).tensors, False
    return request.part(INITIAL), bool(number)


@torch.no_grad()
def tally_by_halves(
    classifier: Classifier, pixels: AnyPixels, labels: NDArray[np.int64], base: int
) -> Tally:
    """An image of a base class is placed among those, and any other among the novel classes."""
    network, predicted = _network(classifier), [np.empty(0, np.int64)]
    classes = network.class_features()
    for start in range(0, len(labels), SCORING_BATCH):
        rows = slice(start, start + SCORING_BATCH)
        images = classifier.blueprint.normalise(classifier.images(pixels[rows]))
        features = network.image_features(images)
        among_base = among_novel = network.combine(features, classes[:, :base]).argmax(1).cpu()
        if base < classes.shape[1]:
            among_novel = base + network.combine(features, classes[:, base:]).argmax(1).cpu()
        predicted.append(np.where(labels[rows] < base, among_base, among_novel))
    return Tally.of(np.concatenate(predicted), labels, classes.shape[1])


def _descend(client: Client, classifier: Classifier, data: Dataset) -> float | None:
    """Returns the cosine between the groups' features on the last batch."""
    settings, training, network = (
        client.settings.fedmgp,
        client.settings.training,
        _network(classifier),
    )
    descent, seed = Descent(network, training, client.round, {}), client.seed("training")
    random, changes = (np.random.default_rng(s) for s in (seed, derive_seed(seed, "augment")))
    augment = classifier.augmenter(training.augmentation, changes)
    weight = settings.diversity * (1 if settings.direction == "apart" else -1)
    if network.visual is not None:
        network.visual.register_hook(lambda gradient: settings.visual_rate * gradient)
    for _ in range(training.epochs):
        for rows in shuffled_batches(len(data), training.batch_size, random):
            images = classifier.blueprint.normalise(augment(classifier.images(data.pixels[rows])))
            features = network.image_features(images), network.class_features(_base_classes(client))
            prompts = network.visual, network.text
            prompted = [f for f, own in zip(features, prompts, strict=True) if own is not None]
            targets = torch.from_numpy(data.labels[rows]).to(classifier.device)
            loss = functional.cross_entropy(
                network.group_logits(*features).flatten(0, 1),
                targets.repeat(settings.groups),
                label_smoothing=training.label_smoothing,
            )
            alike = torch.stack([rules.likeness(each, settings.penalty) for each in prompted])
            descent.step(loss + weight * alike.mean())
    cosine = torch.stack([rules.likeness(each.detach(), "cosine") for each in prompted]).mean()
    told = settings.groups > 1 and len(rows) >= client.limits.least_count
    return float(cosine) if told and cosine.isfinite() else None


def _shots(client: Client) -> Dataset:
    """The same images in every round."""
    data, shots = client.data.train, client.settings.fedmgp.shots
    random = np.random.default_rng(derive_seed(client.settings.seed, client.name, "shots"))
    order = random.permutation(len(data))
    by_class = [order[data.labels[order] == c][:shots] for c in range(_base_classes(client))]
    return data[np.sort(np.concatenate(by_class))]


def _held_back(client: Client, classifier: Classifier) -> Tally:
    return _on_base(client, classifier, client.data.validation)


def _on_base(client: Client, classifier: Classifier, data: Dataset) -> Tally:
    base = _base_classes(client)
    among = data.labels < base
    data = data[among & (among.sum() >= client.limits.least_count)]
    return tally_by_halves(classifier, data.pixels, data.labels, base)


def _base_classes(client: Client) -> int:
    return client.settings.fedmgp.base_classes(len(client.classifier.blueprint.classes))


def _network(classifier: Classifier) -> PromptedClip:
    assert isinstance(classifier.network, PromptedClip)
    return classifier.network


def _key(number: int) -> str:
    return f"{KEPT_FOLDER}/prompts-{number:04}.safetensors"
