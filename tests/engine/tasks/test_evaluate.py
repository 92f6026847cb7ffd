"""Scores on a folder of images, judged by the pipelines of torchvision, timm and transformers."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from checkpoint_doctor.engine.base.findings import BadRequest
from checkpoint_doctor.engine.checks.context import Options
from checkpoint_doctor.engine.probe.child import evaluating, images
from checkpoint_doctor.engine.probe.client import Probe
from checkpoint_doctor.engine.targets.resolving import TargetRequest
from checkpoint_doctor.engine.tasks.request import Request
from checkpoint_doctor.engine.tasks.run.evaluate import IMAGENET, Data, evaluate, parse_image_size, parse_normalization
from checkpoint_doctor.engine.tasks.run.image_folder import list_images, stated_classes
from helpers import TESTS, save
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


def score(model, data):
    revision = Request(TargetRequest(f"{TESTS / 'models.py'}:Net")).open(save(model.state_dict()))
    return evaluate(revision, data, Options(), Probe())


def test_a_folder_scores_as_torchvisions_image_folder_does():
    from torchvision import datasets, transforms

    model, folder = trained(), write_images()
    steps = [transforms.Resize(8), transforms.CenterCrop(8), transforms.ToTensor()]
    steps.append(transforms.Normalize(IMAGENET[:3], IMAGENET[3:]))
    x, y = next(iter(torch.utils.data.DataLoader(datasets.ImageFolder(folder, transforms.Compose(steps)), 99)))
    Path("images/.ipynb_checkpoints").mkdir()
    Path("images/b/cut.jpg").write_bytes(b"\xff\xd8")
    got = score(model, Data(folder, parse_normalization("imagenet"), 4, parse_image_size("8")))
    assert got.loss == pytest.approx(torch.nn.functional.cross_entropy(model(x), y).item(), rel=1e-5)
    assert sum(one["correct"] for one in got.classes) == (model(x).argmax(1) == y).sum() == round(got.accuracy * 15)
    assert "centre crop of 8 × 8" in got.preprocessing and "mean 0.485 0.456 0.406" in got.preprocessing
    assert [(f.code, f.detail.split()[0]) for f in got.findings] == [("unreadable-images", "b/cut.jpg.")]


def test_bytes_that_are_normalized_as_if_scaled_are_a_warning():
    np.savez("data.npz", x=np.full((2, 3, 8, 8), 200, "u1"), y=[0, 1])
    (finding,) = score(trained(), Data(Path("data.npz"), IMAGENET)).findings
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
    assert stated_classes(["cat", "dog"], {"class_to_idx": {"dog": 0, "cat": 1}}) == [1, 0]
    assert stated_classes(["cat", "dog"], None, {"id2label": {"0": "ant", "1": "dog", "2": "cat"}}) == [2, 1]
    assert stated_classes(["cat", "dog"], {"id2label": {"0": "LABEL_0", "1": "LABEL_1"}}) is None
    assert evaluating._outputs(["207", "281"], None, 1000) == ([207, 281], "")
    assert "1000 classes" in evaluating._outputs(["cat", "dog"], None, 1000)[1]
    assert "as text" in evaluating._outputs(sorted(map(str, range(11))), None, 11)[1]
    with pytest.raises(ValueError, match="3 subfolders"):
        evaluating._outputs(list("abc"), None, 2)


def test_a_folder_that_holds_no_classes_is_explained():
    folder = write_images(["train", "val"])
    with pytest.raises(BadRequest, match="splits"):
        list_images(folder)
    with pytest.raises(BadRequest, match="no subfolder"):
        list_images(folder / "val")
