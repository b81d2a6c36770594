"""The real SigLIP and SmolVLM, on the two photographs that come with scikit-learn."""

import numpy as np
import pytest
import torch
from PIL import Image
from sklearn.datasets import load_sample_image

from fedfill import InputError
from fedfill.settings.generation import CaptionerSettings, ScorerSettings
from fedfill.synthesis.captioner import TransformersCaptioner, first_sentence
from fedfill.synthesis.scorer import ClipScorer

CPU = torch.device("cpu")


@pytest.fixture(scope="module")
def photographs():
    """A pagoda among trees, and a flower. They differ in shape."""
    pagoda, flower = (Image.fromarray(load_sample_image(n)) for n in ("china.jpg", "flower.jpg"))
    return [pagoda, flower.crop((130, 0, 490, 427))]


def test_the_default_scorer_matches_photographs_with_their_texts(photographs):
    scorer = ClipScorer(ScorerSettings().model, CPU)
    texts = ["a photo of a pagoda.", "A photo of an orange flower.", "a long, long text " * 30]
    vectors = scorer.texts(texts)
    cosines = scorer.images(photographs) @ vectors.T
    assert cosines.argmax(1).tolist() == [0, 1]
    assert np.linalg.norm(vectors, axis=1) == pytest.approx(1, abs=1e-5)
    # Padding to the longest text would make a vector depend on the texts beside it.
    assert scorer.texts(texts[:1]) == pytest.approx(vectors[:1], abs=1e-5)


def test_a_scorer_of_another_kind_is_refused():
    with pytest.raises(InputError, match=r"scorer\.model: pocket:captioner is a blip model"):
        ClipScorer("pocket:captioner", CPU)


def test_a_chat_model_gives_one_line_about_each_photograph_from_one_tile(photographs):
    settings = CaptionerSettings(model="HuggingFaceTB/SmolVLM-256M-Instruct", max_tokens=20)
    captioner, tiles = TransformersCaptioner(settings, CPU), []
    captioner._model.model.vision_model.register_forward_hook(
        lambda _, __, seen: tiles.append(len(seen.last_hidden_state))
    )
    captions = captioner.caption(photographs)
    assert tiles == [2]
    assert ["flower" in caption for caption in captions] == [False, True]
    assert any(word in captions[0] for word in ("building", "tower", "pagoda", "temple"))
    assert not any(word in "".join(captions) for word in ("\n", "<", "Assistant", "Describe"))


@pytest.mark.parametrize(
    ("reply", "kept"),
    [
        (" A red mug. It stands on a", "A red mug."),
        ("\nA red mug\n- on a table", "A red mug"),
        (
            "A 2.5 in. disk from St. Anne, by J. Doe. The",
            "A 2.5 in. disk from St. Anne, by J. Doe.",
        ),
        (" ", ""),
    ],
)
def test_only_the_first_sentence_of_a_reply_is_kept(reply, kept):
    assert first_sentence(reply) == kept
