import base64
from collections import Counter

import numpy as np
import pytest
import torch

from fedfill import InputError
from fedfill.data.classes import ClassMap
from fedfill.modalities.image.decoding import decode
from fedfill.settings import resolve
from fedfill.settings.generation import GeneratorSettings
from fedfill.storage.store import Store
from fedfill.synthesis.cache import Batch, Cache
from fedfill.synthesis.generators.diffusion import Diffusion
from fedfill.synthesis.generators.drawing import Drawing, Ordering
from fedfill.synthesis.generators.gallery import Gallery
from fedfill.synthesis.generators.openai_images import OpenAiImages
from fedfill.synthesis.naming import ClassFinder
from fedfill.synthesis.prompts.writing import Prompt

CLASSES = ClassMap(names=("zero", "one", "seven"))
PROMPTS = [Prompt(label=name, text=f"a red {name}", author="template") for name in CLASSES.names]
IMAGE_ROUTE = "/v1/images/generations"


@pytest.fixture
def diffusion():
    return Diffusion(resolve(["demo"]).generator, torch.device("cpu"))


@pytest.fixture
def studio(tmp_path):
    def make(generator, max_orders=None):
        cache = Cache(Store(tmp_path / "cache"), Batch[Drawing], 1)
        return Ordering(generator, ClassFinder(CLASSES), cache, 3, max_orders, Counter())

    return make


def pixels(png):
    return np.array(decode(png), dtype=int)


def test_the_third_image_of_a_batch_can_be_drawn_again_alone(diffusion, studio):
    order, drawing = studio(diffusion).draw(PROMPTS, seed=0)[2]
    (alone,) = diffusion.draw([order])
    (reseeded,) = diffusion.draw([order.model_copy(update={"seed": 1})])
    assert np.abs(pixels(alone.content) - pixels(drawing.content)).max() <= 1
    assert np.abs(pixels(reseeded.content) - pixels(drawing.content)).max() > 50


def test_a_prompt_that_is_too_long_keeps_its_class(diffusion, studio):
    long = Prompt(label="seven", text="on white paper, " * 40 + "a seven", author="model")
    order, _ = studio(diffusion).draw([long], seed=0)[0]
    assert order.prompt.startswith("seven, on white paper")
    assert diffusion.fits(order.prompt)
    assert not diffusion.fits(long.text)


@pytest.mark.parametrize(("value", "fault"), [(torch.nan, "not a number"), (-1.0, "blank")])
def test_broken_images_are_retried_and_never_returned(diffusion, studio, value, fault):
    diffusion.pipeline.vae.decoder.register_forward_hook(lambda _, __, out: out.fill_(value))
    drawing = studio(diffusion)
    assert drawing.draw(PROMPTS, seed=0) == {}
    assert drawing.faults == {fault: 9}


def test_a_filtered_image_is_drawn_again_with_another_seed(diffusion, studio):
    verdicts = iter([[False, True, False], [False]])
    diffusion.pipeline.run_safety_checker = lambda image, *_: (image, next(verdicts))
    drawing = studio(diffusion)
    assert [order.serial for order, _ in drawing.draw(PROMPTS, seed=0).values()] == [0, 1, 0]
    assert drawing.faults == {"stopped by the safety checker": 1}


@pytest.mark.parametrize("room", [2, 0])
def test_the_batch_is_halved_when_memory_runs_out(diffusion, studio, room):
    sizes = []

    def limit(_, inputs):
        sizes.append(len(inputs[0]))
        if len(inputs[0]) > room:
            raise torch.OutOfMemoryError("CUDA out of memory")

    diffusion.pipeline.vae.decoder.register_forward_pre_hook(limit)
    if room:
        assert len(studio(diffusion).draw(PROMPTS * 3, seed=0)) == 9
        assert sizes == [9, 4, 2, 2, 2, 2, 1]
    else:
        with pytest.raises(InputError, match="Even one image"):
            studio(diffusion).draw(PROMPTS, seed=0)


def test_a_budget_is_shared_among_the_classes(diffusion, studio):
    prompts = [prompt for prompt in PROMPTS for _ in range(3)]
    drawn = studio(diffusion, max_orders=4).draw(prompts, seed=0)
    assert Counter(order.label for order, _ in drawn.values()) == {"zero": 2, "one": 1, "seven": 1}


def test_a_gallery_hands_out_each_image_of_the_class_once(studio, digits, digits_file):
    drawing = studio(Gallery(str(digits_file), CLASSES, resolve(["demo"])))
    drawn = drawing.draw(PROMPTS[:1] * 50, seed=0)
    zeros = [entry.content for entry in digits if entry.label == "zero"]
    assert sorted(each.content for _, each in drawn.values()) == sorted(zeros)
    assert list(drawing.faults) == ["the gallery has no more of the class"]


def test_a_gallery_that_lacks_a_class_is_refused(digits_file):
    with pytest.raises(InputError, match="no images of: two"):
        Gallery(str(digits_file), ClassMap(names=("one", "two")), resolve(["demo"]))


def test_openai_images_are_retried_when_refused_and_bought_once(httpserver, studio, digits):
    refusal = {"error": {"code": "moderation_blocked", "message": "no"}}
    picture = {"data": [{"b64_json": base64.b64encode(digits[0].content).decode()}]}
    httpserver.expect_request("/v1/models").respond_with_json({"data": []})
    httpserver.expect_oneshot_request(IMAGE_ROUTE).respond_with_json(refusal, status=400)
    httpserver.expect_oneshot_request(IMAGE_ROUTE).respond_with_json({"data": []})
    httpserver.expect_request(IMAGE_ROUTE).respond_with_json(picture)
    settings = GeneratorSettings(model="painter", size=256, base_url=httpserver.url_for("/v1"))
    for _ in range(2):
        drawing = studio(OpenAiImages(settings))
        assert drawing.draw(PROMPTS[:1], seed=0)[0][1].content == digits[0].content
        assert drawing.faults == {"refused": 1, "no base64 image in the reply": 1}
    bodies = [request.json for request, _ in httpserver.log if request.path == IMAGE_ROUTE]
    assert bodies == [{"model": "painter", "prompt": "a red zero", "size": "256x256"}] * 3
