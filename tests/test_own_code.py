"""Users' own networks and generators, and models as ONNX."""

import json
import sys

import numpy as np
import onnxruntime
import pytest

from fedfill import InputError, Pool
from fedfill.apps.site.site import Site
from fedfill.modalities.image.decoding import decode
from fedfill.storage.mailbox.listener import RefusalError
from fedfill.storage.mailbox.protocol import Call
from fedfill.storage.message import Message
from tests.consortium import open_policy
from tests.helpers import write_folders
from tests.test_site_policy import RUN, offer

CODE = """
import numpy as np
from PIL import Image
from torch import nn

def build(classes, image_size):
    layers = [nn.Conv2d(3, 4, 3, 2, 1), nn.BatchNorm2d(4), nn.ReLU(), nn.Flatten()]
    return nn.Sequential(*layers, nn.Linear(image_size**2, classes))

def headless(classes, image_size):
    return nn.Flatten()

def draw(prompts, labels, seeds):
    noise = (np.random.default_rng(seed).integers(0, 255, (20, 20), np.uint8) for seed in seeds)
    return [None if label == "one" else Image.fromarray(each) for label, each in zip(labels, noise)]
"""
OWN = (
    "model.code=ours:build",
    "generator.code=ours:draw",
    "flick.retrieve=false",
    "flick.captions=false",
)


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    (tmp_path / "ours.py").write_text(CODE)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield
    sys.modules.pop("ours", None)


def test_own_code_trains_and_exports_but_is_never_imported_from_a_stored_file(
    train, fedfill, digits, tmp_path, monkeypatch
):
    summary = train("run", *OWN, recipe="flick hpfl")
    assert set(Pool("run").images()["label"]) == {"zero", "seven"}
    assert summary["image_faults"]["declined"] > 0
    images = write_folders(tmp_path / "images", digits[::20])
    del sys.modules["ours"]
    assert "FEDFILL_MODEL_CODE" in fedfill("predict", "run", images)[2]
    assert "--set model.code=ours:build" in fedfill("fork", "run", "--round", 1, "--out", "fork")[2]
    assert "ours" not in sys.modules

    monkeypatch.setenv("FEDFILL_MODEL_CODE", "ours:build")
    predictions = json.loads(fedfill("predict", "run", images, "--global", "--json")[1])
    assert fedfill("export-onnx", "run", "model.onnx")[0] == 0
    session = onnxruntime.InferenceSession("model.onnx")
    pixels = np.stack([decode(tmp_path / each["path"]) for each in predictions])
    expected = np.array([list(each["scores"].values()) for each in predictions])
    assert session.run(["scores"], {"pixels": pixels})[0] == pytest.approx(expected, abs=1e-5)
    about = json.loads(session.get_modelmeta().custom_metadata_map["fedfill"])
    named = json.loads(session.get_modelmeta().custom_metadata_map["classes"])
    assert about["classes"] == named == list(predictions[0]["scores"])

    (tmp_path / "ours.py").write_text(CODE + "# edited")
    with pytest.raises(InputError, match="model's code changed"):
        train("run", *OWN, recipe="flick hpfl")


@pytest.mark.parametrize(
    ("assignment", "message"),
    [
        ("model.code=ours:headless", "3 logits per image"),
        ("model.code=theirs:build", "theirs:build failed"),
        ("generator.code=ours:build", "ours:build failed"),
    ],
)
def test_faulty_code_is_named(train, assignment, message):
    with pytest.raises(InputError, match=message):
        train("run", *OWN, assignment)


def test_a_site_builds_only_the_network_that_its_policy_names(digits, tmp_path):
    data, (config, _) = write_folders(tmp_path / "data", digits[:9]), offer(*OWN)
    assert "ours" not in json.dumps(config).replace("colours", "")
    call = Call(
        id=f"{RUN}-{RUN}", round=1, operation="join", digest=RUN, shared=False, terms=config
    )
    with pytest.raises(RefusalError, match="model_code"):
        Site("a", str(data), open_policy(), tmp_path).respond(call, Message())
    site = Site("a", str(data), open_policy(model_code="ours:build"), tmp_path)
    assert any(site.respond(call, Message()).fields["holdings"]["train"])
