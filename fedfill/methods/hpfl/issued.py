"""The markers that a site has made. Fresh noise on the same images could be averaged away.

Nor would fixed noise do: a backbone whose features are all zero would show it. So the same backbone
gets the same marker again, whatever the settings, and another gets one of other images.
"""

import hashlib
import secrets
from collections import Counter

import numpy as np

from fedfill.data.dataset import Dataset
from fedfill.engine.client import Client
from fedfill.methods.hpfl.markers import Marker
from fedfill.methods.hpfl.settings import HpflSettings
from fedfill.storage.message import Message
from fedfill.training.classifier import Classifier

FOLDER = "markers"


def issue(client: Client, backbone: Classifier, data: Dataset) -> Marker | None:
    """None if too few images are left whose features may be noised."""
    settings, folder = client.settings.section(HpflSettings), client.budget.folder / FOLDER
    if settings.marker_rows < client.limits.least_count:
        return None
    described = Message(backbone.weights(), {"blueprint": backbone.blueprint.model_dump_json()})
    subject, held = hashlib.sha256(described.to_bytes()).hexdigest(), set(data.digests.tolist())
    draws: Counter[str] = Counter()
    for name in folder.names():
        earlier = Message.read(folder, name)
        if earlier.fields["backbone"] == subject and held.issuperset(earlier.fields["pictures"]):
            return Marker(earlier.tensors["rows"][: settings.marker_rows], earlier.fields["noise"])
        draws.update(earlier.fields["pictures"])

    order = np.random.default_rng(client.private_seed("marker rows")).permutation(len(data))
    rows = {data.digests[row]: row for row in order}  # a copy of a picture would be a second draw
    left = [
        each for each in sorted(rows, key=draws.__getitem__) if draws[each] < client.limits.draws
    ]
    if len(pictures := left[: settings.marker_rows]) < client.limits.least_count:
        return None
    features = backbone.features(data[np.array([rows[each] for each in pictures])].pixels)
    noise = max(settings.noise, client.limits.least_noise)
    marker = Marker.of(features, noise, len(pictures), client.private_seed("marker"))
    facts = {"backbone": subject, "noise": marker.noise, "pictures": pictures}
    record = Message({"rows": marker.rows}, facts)
    folder.sync(record.write(folder, f"{secrets.token_hex(8)}.safetensors"))
    return marker
