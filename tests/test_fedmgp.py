"""FedMGP: the specification's invariants and pitfalls, on the pocket CLIP and through the flow."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

from fedfill import InputError
from fedfill.base.model_files import locate
from fedfill.data.classes import ClassMap
from fedfill.engine.loading import load
from fedfill.engine.method import method_of
from fedfill.engine.models import load_model
from fedfill.methods.fedmgp import rules
from fedfill.methods.fedmgp.records import Details, State
from fedfill.methods.fedmgp.settings import FedMgpSettings
from fedfill.modalities.image.decoding import decode
from fedfill.runs.run_folder import RunFolder
from fedfill.runs.versions import checkpoint
from fedfill.settings import resolve
from fedfill.settings.learning import ServerSettings
from fedfill.storage.message import Message
from fedfill.synthesis.scorer import ClipScorer
from fedfill.training import robust
from fedfill.training.classifier import Classifier
from tests.consortium import OVER_SITES
from tests.helpers import as_options, weights_of, write_folders

CPU = torch.device("cpu")
SIGLIP = "google/siglip-base-patch16-224"
CLASSES = ClassMap(names=("zero", "one", "seven"))
BOTH = ("fedmgp.modalities=both", "fedmgp.shared=2", "fedmgp.selection=sampled")
FEW = (
    *BOTH,
    "clients.count=2",
    "clients.per_round=2",
    "fedmgp.shots=8",
    "data.validation_fraction=0.3",
)


def initial(settings):
    return Classifier.initial(method_of(settings).blueprint(CLASSES), settings, CPU)


def prompted(*assignments):
    return initial(resolve(["demo", "fedmgp"], None, [*BOTH, *assignments]))


@pytest.fixture(scope="module")
def pixels(digits):
    return np.stack([decode(entry.content) for entry in digits[::12]])


@pytest.fixture(scope="module")
def run(train, tmp_path_factory):
    train(out := tmp_path_factory.mktemp("mgp") / "run", *FEW, recipe="fedmgp")
    return out


def test_the_defaults_train_12800_values_on_vit_b_and_upload_5120(tmp_path):
    from transformers import CLIPConfig, CLIPModel, CLIPProcessor

    config = CLIPConfig.from_pretrained(locate("pocket:clip"))
    for tower, width in ((config.text_config, 512), (config.vision_config, 768)):
        tower.hidden_size, tower.num_hidden_layers = width, 1
    CLIPModel(config).save_pretrained(tmp_path)
    CLIPProcessor.from_pretrained(locate("pocket:clip")).save_pretrained(tmp_path)
    settings = resolve(["images", "fedmgp"], None, [f"fedmgp.model={tmp_path}"])
    prompts = initial(settings).weights().values()
    chosen = rules.select(None, settings.fedmgp, np.random.default_rng(0))
    assert sum(each.numel() for each in prompts) == 12_800
    assert sum(each[chosen].numel() for each in prompts) == 5120


def test_groups_are_drawn_by_the_softmax_of_their_scores():
    expected = [0.5761, 0.2119, 0.2119]
    assert rules.first_draw_odds([1, 0, 0], 1) == pytest.approx(expected, abs=1e-4)
    settings, random = FedMgpSettings(groups=3), np.random.default_rng(0)
    draws = np.array([rules.select([1, 0, 0], settings, random) for _ in range(2000)])
    assert np.bincount(draws[:, 0]) / 2000 == pytest.approx(expected, abs=0.03)
    assert (draws[:, 0] != draws[:, 1]).all()


@pytest.mark.parametrize(
    ("selection", "scores", "chosen"),
    [
        ("highest", [0.1, 0.5, 0.9], [2, 1]),
        ("fixed", [0.1, 0.5, 0.9], [0, 1]),
        ("all", [0.1, 0.5, 0.9], [0, 1, 2]),
        ("all", None, [0, 1, 2]),  # in round 1 too
    ],
)
def test_the_other_rules_of_selection(selection, scores, chosen):
    settings = FedMgpSettings(groups=3, selection=selection)
    assert rules.select(scores, settings, np.random.default_rng(0)) == chosen


def test_slots_are_weighted_by_sample_count_and_only_their_groups_are_overwritten():
    a, b = ({"text": torch.tensor(slots)} for slots in ([[1.0, 0], [0, 2]], [[5.0, 4], [4, 2]]))
    slots = robust.combine([(a, 10), (b, 30)], a, ServerSettings())["text"]
    assert slots.tolist() == [[4, 3], [3, 2]]
    groups = torch.tensor([[0.0, 2], [7, 7], [1, 0]])
    assert rules.write_back(groups, [2, 0], slots).tolist() == [[3, 2], [7, 7], [4, 3]]


@pytest.mark.parametrize(
    ("penalty", "apart", "same"), [("cosine", 0.6, 1), ("l1", -0.6, 0), ("l2", -0.8944, 0)]
)
def test_the_penalty_is_highest_for_identical_features(penalty, apart, same):
    features = torch.tensor([[[1.0, 0]], [[0.6, 0.8]]])
    assert rules.likeness(features, penalty) == pytest.approx(apart, abs=1e-4)
    twins = features[[0, 0]].requires_grad_()
    (value := rules.likeness(twins, penalty)).backward()
    assert value.item() == pytest.approx(same)
    assert twins.grad.isfinite().all()


def test_noise_free_text_prompts_are_zero_shot_clip(pixels, digits):
    classifier = prompted("fedmgp.modalities=text", "fedmgp.text_noise=0", "fedmgp.length=2")
    scorer = ClipScorer("pocket:clip", CPU)
    texts = scorer.texts([f"a photo of a {name}." for name in CLASSES.names])
    cosines = scorer.images([decode(entry.content) for entry in digits[::12]]) @ texts.T
    scale = classifier.network.clip.model.logit_scale.exp().item()
    assert classifier.logits(pixels).numpy() == pytest.approx(scale * cosines, abs=1e-4)


def test_a_long_prompt_never_replaces_the_subject_and_too_long_a_one_is_refused():
    network = prompted("fedmgp.length=8").network
    assert len({tuple(row[9:].tolist()) for row in network.tokens}) == 3
    with pytest.raises(InputError, match=r"lower fedmgp\.length"):
        prompted("fedmgp.length=32", "fedmgp.template=one more blurry photo of a {subject}.")


@pytest.fixture(scope="module")
def siglip(tmp_path_factory):
    """SigLIP's own tokenizer and preprocessing, around small random towers."""
    from transformers import AutoConfig, AutoModel, AutoProcessor

    folder, config = tmp_path_factory.mktemp("siglip"), AutoConfig.from_pretrained(SIGLIP)
    for tower in (config.text_config, config.vision_config):
        tower.hidden_size, tower.intermediate_size, tower.num_hidden_layers = 24, 24, 2
    config.text_config.projection_size, config.vision_config.image_size = 24, 32
    with torch.random.fork_rng():
        torch.manual_seed(0)
        model = AutoModel.from_config(config).eval().requires_grad_(False)
    model.logit_scale.fill_(3)
    model.logit_bias.fill_(-10)
    model.save_pretrained(folder)
    processor = AutoProcessor.from_pretrained(SIGLIP)
    processor.image_processor.size = {"height": 32, "width": 32}
    processor.save_pretrained(folder)
    return SimpleNamespace(chosen=f"fedmgp.model={folder}", model=model, processor=processor)


def test_noise_free_text_prompts_give_siglips_own_logits(siglip, pixels):
    plain = "fedmgp.modalities=text", "fedmgp.text_noise=0", "fedmgp.length=2"
    classifier = prompted(siglip.chosen, *plain)
    texts = [f"a photo of a {name}." for name in CLASSES.names]
    inputs = siglip.processor(
        text=texts, images=list(pixels), padding="max_length", return_tensors="pt"
    )
    own = siglip.model(inputs.input_ids, inputs.pixel_values).logits_per_image
    torch.testing.assert_close(classifier.logits(pixels), own, atol=1e-4, rtol=0)


@pytest.mark.parametrize(("template", "length"), [("a photo of a {subject}.", 9), ("{subject}", 1)])
def test_a_prompt_goes_before_too_short_a_template_and_siglip_still_reads_64_tokens(
    siglip, template, length
):
    chosen = siglip.chosen, f"fedmgp.template='{template}'", f"fedmgp.length={length}"
    texts = [template.format(subject=name) for name in CLASSES.names]
    own = siglip.processor.tokenizer(texts, padding="max_length", return_tensors="pt").input_ids
    assert torch.equal(prompted(*chosen).network.tokens[:, length:], own[:, : 64 - length])


def test_both_prompts_learn_through_siglips_towers(siglip):
    network = prompted(siglip.chosen).network
    logits = network(torch.linspace(-1, 1, 3 * 32 * 32).view(1, 3, 32, 32))
    logits.log_softmax(1)[0, 0].backward()
    assert all(each.grad.abs().amax(2).all() for each in (network.text, network.visual))


def test_each_rule_of_inference_gives_its_own_logits():
    images = torch.tensor([[[1.0, 0]], [[0.6, 0.8]]])
    classes = torch.tensor([[[0.6, 0.8], [0.8, 0.6]], [[0.6, 0.8], [0.8, -0.6]]])
    for rule, cosines in {
        "mean_logits": [0.8, 0.4],
        "first_group": [0.6, 0.8],
        "most_confident": [1, 0],
        "mean_features": [0.8944, 0.8944],
    }.items():
        network = prompted(f"fedmgp.inference={rule}").network
        found = network.combine(images, classes)[0] / network.clip.model.logit_scale.exp()
        assert found.tolist() == pytest.approx(cosines, abs=1e-4), rule


def test_prompts_follow_the_seed_alone_and_threads_never_see_each_others(pixels):
    before = torch.get_rng_state()
    models = [prompted(f"seed={seed}") for seed in (0, 1, 0)]
    assert torch.equal(torch.get_rng_state(), before)
    alone = [model.logits(pixels) for model in models]
    assert torch.equal(alone[0], alone[2])
    assert not torch.allclose(alone[0], alone[1], atol=1e-3)
    with ThreadPoolExecutor(3) as threads:
        together = list(threads.map(lambda model: model.logits(pixels), models * 5))
    torch.testing.assert_close(together, alone * 5)


def test_a_run_writes_back_the_shared_groups_and_keeps_the_others_private(run):
    folder = RunFolder(run)
    state = State.from_message(Message.from_bytes(checkpoint(folder, 2)))
    for name, trained in Details(**folder.manifest(2).details).clients.items():
        own = load_file(run / "model/clients" / name / "model.safetensors")
        for modality, sharing in trained.sharing.items():
            others = sorted(set(range(5)) - set(sharing.chosen))
            assert torch.equal(own[modality][sharing.chosen], state.slots[modality])
            assert not torch.equal(own[modality][others], state.initial[modality][others])
            assert len(sharing.scores) == 5
    assert all(held.train[2] == 0 for held in folder.holdings().values())  # seven is novel
    summary = folder.summary()
    assert summary["cm"] == rules.combined(summary["local"], summary["base"], summary["novel"])
    assert summary["zero_shot_cm"] > 0.5
    assert summary["model_round"] == 2  # whatever the test data says
    assert summary["values_uploaded_per_round"] == 2 * sum(map(torch.numel, state.slots.values()))
    assert "The visual groups" in (run / "report.html").read_text()


def test_the_training_loss_is_kept_for_all_clients_together(run):
    manifests = RunFolder(run).manifests()
    assert all(0 < each.training_loss < 10 for each in manifests)
    assert not any("loss" in own for m in manifests for own in m.details["clients"].values())


def test_the_forecast_counts_the_prompts_that_a_round_moves(run):
    folder = RunFolder(run)
    settings, manifest = folder.settings(), folder.manifest(2)
    tensors = method_of(settings).forecast(load(settings)).bytes_each * len(manifest.cohort)
    assert tensors < manifest.bytes_down + manifest.bytes_up < 1.25 * tensors


def test_exports_are_loaded_whole_or_not_at_all(run, fedfill, digits, pixels, tmp_path):
    folders = write_folders(tmp_path / "data", digits[:6])
    own = shutil.copytree(run / "model/clients/client-00", tmp_path / "own")
    status, output, _ = fedfill("predict", own, folders, "--json")
    assert (status, len(json.loads(output))) == (0, 6)
    trained, prompts = load_model(own, CPU).logits(pixels), load_file(own / "model.safetensors")
    save_file(prompts | {"visual": -prompts["visual"]}, own / "model.safetensors")
    with pytest.raises(InputError, match="damaged"):
        load_model(own, CPU)
    blueprint = json.loads((own / "model.json").read_text())
    del blueprint["seal"], blueprint["weights_sha256"]  # as one does to change a model on purpose
    (own / "model.json").write_text(json.dumps(blueprint))
    assert not torch.allclose(load_model(own, CPU).logits(pixels), trained)
    save_file({"text": prompts["text"], "other": prompts["visual"]}, own / "model.safetensors")
    with pytest.raises(InputError, match="damaged"):
        load_model(own, CPU)


def test_the_diversity_loss_moves_groups_apart_and_its_reverse_together(train, tmp_path):
    def cosine(direction):
        strong = [
            "rounds=1",
            "training.epochs=3",
            "fedmgp.diversity=30",
            f"fedmgp.direction={direction}",
        ]
        train(tmp_path / direction, *FEW, *strong, "history.enabled=false", recipe="fedmgp")
        clients = Details(**RunFolder(tmp_path / direction).manifest(1).details).clients
        return np.mean([each.feature_cosine for each in clients.values()])

    assert cosine("apart") < cosine("together")


def test_a_fork_goes_on_with_the_clients_own_prompts(run, fedfill, tmp_path):
    assert fedfill("fork", run, "--round", 1, "--out", tmp_path / "fork")[0] == 0
    ours, theirs = (
        {path.relative_to(each): path.read_bytes() for path in each.rglob("*.safetensors")}
        for each in (run / "model", tmp_path / "fork/model")
    )
    assert (ours == theirs, len(ours) > 1) == (True, True)
    shutil.rmtree(tmp_path / "fork/clients")
    assert fedfill("pool", "pull", tmp_path / "fork")[0] == 0
    assert len(list((tmp_path / "fork/clients").glob("*/kept/*"))) == 4


def test_sites_end_as_the_simulation_does(run, consortium, train, fedfill, small, tmp_path):
    options = ["--preset", "demo", "--preset", "fedmgp", *as_options([*small, *FEW])]
    assert fedfill("site-data", tmp_path / "split", *options)[0] == 0
    for data in (tmp_path / "split/sites").iterdir():
        consortium.site(data.name, data)
    real = [*FEW, *OVER_SITES, f"data.test={tmp_path / 'split/test.parquet'}"]
    summary = train(tmp_path / "real", *real, "fedmgp.share_test=true", recipe="fedmgp")
    assert weights_of(tmp_path / "real") == weights_of(run)
    assert summary["cm"] == RunFolder(run).summary()["cm"]
    (own,) = (tmp_path / "client-00/runs").glob("*/model/model.safetensors")
    assert own.read_bytes() == (run / "model/clients/client-00/model.safetensors").read_bytes()
    unshared = train(tmp_path / "unshared", *real, "rounds=1", recipe="fedmgp")
    assert (unshared["cm"], unshared["local"] > 0) == (None, True)
