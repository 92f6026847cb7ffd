"""Scores on a folder of images, judged by the pipelines of torchvision, timm and transformers."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from checkpoint_doctor.engine.base.findings import BadRequest, Refusal
from checkpoint_doctor.engine.checks.context import Options
from checkpoint_doctor.engine.core.architecture import Architecture, Slot
from checkpoint_doctor.engine.probe.child import evaluating, images
from checkpoint_doctor.engine.probe.client import Probe
from checkpoint_doctor.engine.targets.resolving import TargetRequest
from checkpoint_doctor.engine.tasks.request import Request
from checkpoint_doctor.engine.tasks.run.evaluate import (
    IMAGENET,
    Data,
    evaluate,
    is_classifier,
    parse_image_size,
    parse_normalization,
)
from checkpoint_doctor.engine.tasks.run.image_folder import list_images, outputs_by_name
from helpers import TESTS, arch, doctor, save
from models import trained
from PIL import Image


def write_images(classes="abcde", count=3):
    random = np.random.default_rng(0)
    for name in classes:
        Path("images", name).mkdir(parents=True)
        for number in range(count):
            pixels = random.integers(256, size=(20 + 7 * number, 31, 3), dtype="u1")
            Image.fromarray(pixels).save(f"images/{name}/{number}.png")
    return Path("images")


def score(model, data, accept=(), **record):
    revision = Request(TargetRequest(f"{TESTS / 'models.py'}:Net")).open(save({"model": model.state_dict(), **record}))
    return evaluate(revision, data, Options(accept=accept), Probe())


@pytest.mark.framework
def test_a_folder_scores_as_torchvisions_image_folder_does():
    from torchvision import datasets, transforms

    model, folder = trained(), write_images()
    steps = [transforms.Resize(8), transforms.CenterCrop(8), transforms.ToTensor()]
    steps.append(transforms.Normalize(IMAGENET[:3], IMAGENET[3:]))
    x, y = next(iter(torch.utils.data.DataLoader(datasets.ImageFolder(folder, transforms.Compose(steps)), 99)))
    Path("images/.ipynb_checkpoints").mkdir()
    Path("images/b/cut.jpg").write_bytes(b"\xff\xd8")
    got = score(model, Data(folder, parse_normalization("imagenet"), 4, parse_image_size("8")), ["unreadable-images"])
    assert got.loss == pytest.approx(torch.nn.functional.cross_entropy(model(x), y).item(), rel=1e-5)
    assert sum(one["correct"] for one in got.classes) == (model(x).argmax(1) == y).sum() == round(got.accuracy * 15)
    assert "centre crop of 8 × 8" in got.preprocessing and "mean 0.485 0.456 0.406" in got.preprocessing
    assert [(f.code, f.detail.split()[0]) for f in got.findings] == [("unreadable-images", "b/cut.jpg.")]


@pytest.mark.framework
def test_bytes_that_are_normalized_as_if_scaled_are_a_warning():
    np.savez("data.npz", x=np.full((2, 3, 8, 8), 200, "u1"), y=[0, 1])
    got = score(trained(), Data(Path("data.npz"), IMAGENET))
    (finding,) = got.findings
    assert got.preprocessing.startswith("A guess")
    assert finding.code == "unscaled-input" and "--" not in finding.summary


def prepared(model, **request):
    nothing = dict.fromkeys(("preprocessor", "pretrained_cfg", "image_size", "mean"))
    chosen = images.plan(model, {**nothing, "target": {"library": ""}, **request})
    file = str(write_images("a", 1) / "a/0.png")
    ((batch, _),) = images.batches([(file, 0)], chosen, 1, [])
    return torch.from_numpy(batch[0]), Image.open(file)


def test_timms_preprocessing():
    import timm

    model = timm.create_model("test_resnet")
    ours, image = prepared(model)
    torch.testing.assert_close(ours, timm.data.create_transform(**timm.data.resolve_model_data_config(model))(image))


def test_torchvisions_preprocessing():
    from torchvision.models import ResNet50_Weights

    ours, image = prepared(trained(), target={"library": "torchvision", "name": "resnet50"})
    torch.testing.assert_close(ours, ResNet50_Weights.DEFAULT.transforms()(image))


@pytest.mark.parametrize("name", ["ViT", "ConvNext", "Bit"])
def test_a_preprocessor_config(name):
    import transformers

    settings = {"size": {"shortest_edge": 64}} if name == "ConvNext" else {}
    processor = getattr(transformers, f"{name}ImageProcessorPil")(**settings)
    ours, image = prepared(trained(), preprocessor=json.loads(processor.to_json_string()))
    torch.testing.assert_close(ours, processor(image, return_tensors="pt").pixel_values[0])


def test_which_output_belongs_to_which_subfolder():
    labels = {0: "Sea Lion", 1: "tabby, tabby cat", 2: "crane", 3: "crane", 4: "a", 5: "A"}
    assert outputs_by_name(["sea_lion", "tabby-cat", "crane", "A"], labels) == {"sea_lion": 0, "tabby-cat": 1, "A": 5}
    assert evaluating._outputs(["207", "281"], None, 1000) == ([207, 281], "")
    assert evaluating._outputs(["cat", "dog"], None, 1000)[0] is None
    assert "as text" in evaluating._outputs(sorted(map(str, range(11))), None, 11)[1]
    with pytest.raises(ValueError, match="3 subfolders"):
        evaluating._outputs(list("abc"), None, 2)


def test_a_folder_that_holds_no_classes_is_explained():
    folder = write_images(["train", "val"])
    with pytest.raises(BadRequest, match="splits"):
        list_images(folder)
    with pytest.raises(BadRequest, match="no subfolder"):
        list_images(folder / "val")


def refusal_of(*given, **more):
    with pytest.raises(Refusal) as raised:
        score(*given, **more)
    return [finding.code for finding in raised.value.findings]


@pytest.mark.framework
def test_a_score_stops_where_the_classes_would_be_a_guess_or_many_images_are_left_out():
    folder = write_images()
    assert refusal_of(trained(), Data(folder), classes=list("abcdz")) == ["class-order"]
    Path("images/a/photo.heic").write_bytes(b"not for Pillow")
    assert refusal_of(trained(), Data(folder)) == ["unreadable-images"]


def test_odd_names_and_linked_folders_are_listed_and_a_loop_of_links_ends():
    folder = write_images("ab", 1)
    Path("more").mkdir()
    for name in ("more/x.jfif", "images/a/notes.txt", "images/loose.png"):
        Path(name).touch()
    Path("images/a/more").symlink_to(Path("more").absolute())
    Path("images/b/up").symlink_to(folder.absolute())
    listed = list_images(folder)
    assert [(Path(file).name, number) for file, number in listed.files] == [("0.png", 0), ("x.jfif", 0), ("0.png", 1)]
    assert [Path(file).name for file in listed.unlabelled] == ["loose.png"]


@pytest.mark.parametrize("channels", [1, 3])
def test_a_16_bit_image_keeps_its_range(channels):
    Image.fromarray(np.full((4, 4), 13107, "u2")).save("deep.png")
    ((batch, _),) = images.batches([("deep.png", 0)], images.Preprocessing(channels=channels, resize=2), 1, [])
    np.testing.assert_allclose(batch, np.full((1, channels, 2, 2), 0.2), rtol=1e-6)


def test_logits_and_their_softmax_have_the_same_loss():
    logits, truth = torch.randn(6, 4).double(), torch.randint(4, (6,))
    for outputs in (logits, logits.softmax(1), logits.log_softmax(1)):
        scorer = evaluating._Scorer(None)
        scorer.add(outputs.numpy(), truth.numpy())
        assert scorer.loss / 6 == pytest.approx(torch.nn.functional.cross_entropy(logits, truth).item())


@pytest.mark.framework
def test_a_made_up_head_stops_a_score_and_is_named_by_a_run(state):
    np.savez("data.npz", x=np.zeros((2, 3, 8, 8)), y=[0, 1])
    words = [save(state | {"fc.weight": torch.ones(9, 8), "fc.bias": torch.ones(9)}), *arch("Net"), "--accept", "all"]
    assert doctor("evaluate", *words, "--data", "data.npz").codes("error") == {"untrained-weights"}
    assert "fc.weight" in doctor("run", *words).finding("untrained-weights")["keys"]


@pytest.mark.parametrize("outputs, expected", [(5, True), (500, False)])
def test_a_model_with_an_output_for_each_of_its_words_is_offered_no_accuracy(outputs, expected):
    slots = {"embed.weight": Slot((500, 8), layer="Embedding"), "head.weight": Slot((outputs, 8), layer="Linear")}
    assert is_classifier(Architecture("mine", slots, build={"library": "model.py"})) is expected
