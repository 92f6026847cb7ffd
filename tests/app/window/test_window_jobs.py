"""The jobs that the window must make easy, done by clicks and keys, and judged by the real libraries."""

import importlib
import os
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from checkpoint_doctor.widgets.dialogs.export_dialog import ExportDialog
from checkpoint_doctor.widgets.dialogs.merge_dialog import MergeDialog
from checkpoint_doctor.widgets.dialogs.outcome_dialogs import RefusalDialog
from checkpoint_doctor.widgets.dialogs.review_dialog import ReviewDialog
from helpers import TESTS, assert_same, load, prefixed, save
from models import Net, trained
from pipelines import write_diffusers
from PySide6.QtWidgets import QLabel
from safetensors.torch import save_file

OWN_MODEL = """
from torch import nn

class Mine(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Conv2d(3, 8, 3)
        self.gate = nn.Conv2d(8, 8, 5)
        self.norm = nn.BatchNorm2d(8)
        self.classifier = nn.Linear(8, 3)
"""


def tiny_llama():
    config = transformers.LlamaConfig(
        hidden_size=16, intermediate_size=32, num_hidden_layers=1, num_attention_heads=2, vocab_size=40
    )
    return transformers.LlamaForCausalLM(config).eval()


def export_unproved(app):
    app.click(app.dialog(ExportDialog).verify)
    return app.finish_export()


@pytest.mark.framework
def test_job_1_a_gpu_file_becomes_a_proved_export_in_a_drop_and_two_clicks(app, state):
    app.drop(save(prefixed(state), "best.pth", "cuda:0"))
    app.next("Fix and export")
    assert app.finish_export().outcome.state == "good"
    assert_same(load("best-fixed.pt"), state)
    assert app.state == "good" and app.view.header.other.text() == "Show in folder"


@pytest.mark.framework
def test_job_2_a_wrong_pair_is_rejected_and_the_rest_kept(app, state):
    Path("model.py").write_text(OWN_MODEL)
    unrelated = {"blur.weight": torch.randn(8, 8, 5, 5), "blur.bias": torch.randn(8)}
    first = {key: state[key] for key in ("conv.weight", "conv.bias")}
    app.drop(save(first | unrelated | state), "model.py")
    app.next("Build and check")
    app.next("Review")
    assert ("blur", "gate") in [(row.ours, row.theirs) for row in app.key_rows()]
    app.press(app.select_keys("blur"), "Space")
    app.next("Apply")
    while app.state == "error":
        app.click(app.view.header.next)
        app.click(app.dialog(ReviewDialog).confirm)
    app.next("Export")
    export = export_unproved(app).export
    written = load("in-fixed.pt")
    assert set(export.untrained) == {"gate.weight", "gate.bias", "classifier.weight", "classifier.bias"}
    assert torch.equal(written["stem.weight"], state["conv.weight"])
    assert torch.equal(written["norm.running_var"], state["bn.running_var"])
    assert not torch.equal(written["gate.weight"], unrelated["blur.weight"])


@pytest.mark.parametrize("file_first", [True, False])
def test_job_3_a_pasted_error_becomes_the_target(app, state, file_first):
    with pytest.raises(RuntimeError) as caught:
        Net().load_state_dict(prefixed(state, "net."))
    path = save(prefixed(state, "net."))
    if file_first:
        app.paste(f'"{path.absolute()}"\n')
    app.paste(f"Traceback (most recent call last):\nRuntimeError: {caught.value}")
    if not file_first:
        app.choose_file(path)
    app.next("Fix and export")
    export_unproved(app)
    assert_same(load("in-fixed.pt"), state)


def test_a_paste_of_anything_else_says_what_to_paste(app):
    app.paste("hello")
    assert "load_state_dict" in app.dialog(RefusalDialog).findings.cards[0].finding.detail


def test_job_4_a_model_folder_is_cast_and_exported_as_a_folder(app):
    model = tiny_llama()
    model.save_pretrained("llama")
    app.drop("llama")
    assert app.view.header.model.accessibleDescription() == "LlamaForCausalLM, from its config"
    page = app.go_to("Model")
    assert app.view.header.headline.text() == "LlamaForCausalLM fits" and not page.sheet.is_editable
    app.menu("Parts")
    assert app.view.parts.files.topLevelItem(0).text(0) == "model.safetensors"
    app.next("Export")
    app.dialog(ExportDialog).dtype.setCurrentText("bfloat16")
    app.wait()
    assert "config.json, generation_config.json" in app.dialog(ExportDialog).preview.sizes
    assert "Cast 12 tensors to bfloat16" in [claim.title for claim in export_unproved(app).outcome.unconfirmed]
    cast = transformers.AutoModelForCausalLM.from_pretrained("llama-fixed", dtype="auto")
    assert_same(cast.state_dict(), model.bfloat16().state_dict())


@pytest.mark.framework
def test_a_pipeline_is_one_document_and_is_exported_with_the_changes_to_its_parts(app):
    write_diffusers("pipe")
    file = Path("pipe/unet/diffusion_pytorch_model.safetensors")
    sound = {key: tensor.clone() for key, tensor in load(file).items()}
    save_file(prefixed(sound), file)
    app.drop("pipe")
    assert [entry.text for entry in app.view.sidebar.parts.entries] == ["pipe", "unet", "vqvae"]
    app.menu("Parts")
    unet = app.view.parts.table.topLevelItem(0)
    assert unet.text(6).startswith("Will not load") and "tensors" in unet.text(7)
    app.menu("Diagnosis")
    app.click(app.card("wrapper-prefix").buttons[0])
    app.next("Fix 1 problem")
    app.next("Export the pipeline")
    assert app.state == "pending"
    export_unproved(app)
    assert_same(load(Path("pipe-fixed", *file.parts[1:])), sound)
    app.menu("Close")
    assert app.document is None


def test_job_5_a_lora_is_dropped_on_its_base_and_merged_at_a_strength(app):
    peft = importlib.import_module("peft")
    base = tiny_llama()
    base.save_pretrained("base")
    config = peft.LoraConfig(r=2, lora_alpha=8, target_modules=["q_proj"], init_lora_weights=False)
    tuned = peft.get_peft_model(base, config)
    tuned.save_pretrained("lora")
    app.drop("base")
    app.drop("lora")
    dialog = app.dialog(MergeDialog)
    assert not dialog.alpha.isVisible()
    dialog.strength.selectAll()
    app.type(dialog.strength, "0.5")
    app.wait()
    app.click(dialog.confirm)
    app.next("Export")
    export_unproved(app)
    tuned.base_model.model.model.layers[0].self_attn.q_proj.scale_layer(0.5)
    merged = transformers.AutoModelForCausalLM.from_pretrained("base-fixed")
    ids = torch.arange(6)[None]
    torch.testing.assert_close(merged(ids).logits, tuned(ids).logits)


def test_alpha_is_asked_for_where_no_file_states_it(app, state):
    down, up = torch.randn(2, 8), torch.randn(5, 2)
    app.drop(save({"fc.lora_A.weight": down, "fc.lora_B.weight": up}, "lora.safetensors"), save(state))
    dialog = app.dialog(MergeDialog)
    assert dialog.alpha.isVisible() and not dialog.confirm.isEnabled()
    app.type(dialog.alpha, "6")
    app.wait()
    app.click(dialog.confirm)
    app.export("out.pt")
    torch.testing.assert_close(load("out.pt")["fc.weight"], state["fc.weight"] + 3 * up @ down)


@pytest.mark.framework
def test_job_7_mindspore_to_torch_and_back(app):
    mindspore = importlib.import_module("mindspore")
    cells = importlib.import_module("cells")
    cell = cells.Net()
    mindspore.save_checkpoint(cell, "theirs.ckpt")
    x = torch.randn(2, 3, 8, 8)
    app.drop("theirs.ckpt")
    app.choose_architecture(f"{TESTS / 'models.py'}:Net")
    app.next("Review")
    app.next("Apply")
    app.next("Fix and export")
    export_unproved(app)
    model = Net().eval()
    model.load_state_dict(load("theirs-fixed.pt"))
    np.testing.assert_allclose(cells.output(cell, x), model(x).detach(), atol=1e-5)

    app.drop("theirs-fixed.pt")
    app.menu("Export…")
    form = app.dialog(ExportDialog)
    app.click(form.tiles["MindSpore"])
    assert any(text.startswith("No MindSpore model is chosen") for _, text in form.preview.warnings)
    shown = [label.text() for label in form.findChildren(QLabel) if label.isVisible()]
    assert "None" not in shown and form.preview.offers[0].title in shown
    form.verify.setChecked(True)
    result = app.finish_export()
    assert result.export.proof.level == "loader" and result.outcome.state == "unproved" and app.state == "unproved"
    back = cells.Net()
    assert mindspore.load_param_into_net(back, mindspore.load_checkpoint("theirs-fixed-fixed.ckpt")) == ([], [])
    np.testing.assert_allclose(cells.output(back, x), model(x).detach(), atol=1e-5)


@pytest.mark.framework
def test_job_8_a_cut_off_download_is_salvaged_and_says_what_is_lost(app):
    state = {f"layers.{n}.weight": torch.randn(16, 16) for n in range(6)}
    path = save(state, "model.safetensors")
    os.truncate(path, path.stat().st_size - 1500)
    app.drop(path)
    app.next("Recover 4 of 6 tensors")
    review = app.dialog(ReviewDialog)
    assert review.evidence.toPlainText().split() == ["layers.4.weight", "layers.5.weight"]
    app.click(review.confirm)
    assert app.state == "salvaged"
    app.next("Export")
    outcome = app.finish_export().outcome
    assert outcome.state == "salvaged" and app.state == "salvaged"
    assert [key for key in state if key in outcome.listing] == ["layers.4.weight", "layers.5.weight"]
    assert_same(load("model-fixed.safetensors"), dict(list(state.items())[:4]))


def test_job_9_a_backbone_is_taken_out(app, state):
    app.drop(save(prefixed(state, "backbone.") | prefixed(trained().state_dict(), "head.")))
    app.press(app.window, f"Ctrl+{app.pages.index('Keys') + 1}")
    keys = app.view.keys
    app.press(keys.table, "Ctrl+F")
    assert keys.filter.hasFocus()
    app.type(keys.filter, "head")
    app.wait()
    app.press(keys.table, "Ctrl+A")
    app.press(keys.table, "Del")
    app.click(keys.by_pattern)
    app.type(keys.old, "backbone")
    app.wait()
    app.press(keys.old, "Return")
    assert not keys.pattern.isVisible() and keys.table.hasFocus()
    app.press(app.window, "Ctrl+E")
    assert "head.conv.weight" in app.dialog(ExportDialog).preview.left_out[0].title
    export_unproved(app)
    assert_same(load("in-fixed.pt"), state)
