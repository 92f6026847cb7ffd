"""Folders and archives as users and libraries really save them."""

import io
import json
import shutil
import tarfile
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch
from checkpoint_doctor.engine.base import limits
from checkpoint_doctor.engine.formats.pickles import machine
from helpers import assert_same, doctor, fixed, flip, refused, save
from samples import TENSORS, WRITERS, sample, write_tensorflow


def folder_with(name, files):
    Path(name).mkdir(exist_ok=True)
    save(TENSORS, f"{name}/model.safetensors")
    for file, text in files.items():
        Path(name, file).parent.mkdir(exist_ok=True)
        Path(name, file).write_text(text, encoding="utf-8")
    return Path(name)


def export(source, *words):
    return doctor("fix", source, "-o", "out/", "--no-verify", *words)


def left_out(result):
    assert result.status == 0, result.text
    return {entry["name"] for entry in result["left_out"]}


CONFIG = {"config.json": '{"model_type": "mine", "vocab_size": 3}'}


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
@pytest.mark.parametrize("name", ["config.json", "tokenizer_config.json", "1_Pooling/config.json", "vocab.txt"])
def test_a_byte_order_mark_is_found_and_taken_out(name, encoding):
    text = '{"model_type": "mine", "name": "é"}'
    folder = folder_with("model", CONFIG | {name: text})
    (folder / name).write_bytes(text.encode(encoding))
    assert doctor("diagnose", folder).finding("bad-encoding")["keys"] == [name]
    assert export(folder).status == 0 and json.loads(Path("out", name).read_text("utf-8"))["name"] == "é"


def test_an_index_with_a_byte_order_mark_is_written_anew():
    index = sample("shards") / "model.safetensors.index.json"
    index.write_bytes(index.read_text().encode("utf-8-sig"))
    assert doctor("diagnose", "shards").codes() == {"bad-index"}


@pytest.mark.parametrize("opened", ["", "adapter_model.safetensors"], ids=["folder", "file"])
@pytest.mark.parametrize("text", ['{"r": 4,}', "[]"])
def test_an_adapter_whose_config_cannot_be_read_is_not_exported(opened, text):
    Path("lora").mkdir()
    factors = {"fc.lora_A.weight": torch.ones(4, 8), "fc.lora_B.weight": torch.ones(8, 4)}
    save(factors, "lora/adapter_model.safetensors")
    Path("lora/adapter_config.json").write_text(text)
    assert "bad-config" in refused(Path("lora", opened), "--accept", "all").codes("error")


def test_a_flipped_bit_in_the_optimizer_is_found_with_no_option():
    folder = folder_with("model", CONFIG)
    flip(save({"state": TENSORS, "param_groups": []}, folder / "optimizer.pt"), TENSORS["bias"])
    assert "damaged-companion" in doctor("diagnose", folder).codes("error") & export(folder, "--dry-run").codes("error")
    assert left_out(export(folder, "--accept", "damaged-companion")) == {"optimizer.pt"}


def test_hidden_folders_and_broken_links_are_named():
    folder = folder_with("model", CONFIG | {".hydra/config.yaml": "", "logs/a.txt": "", ".DS_Store": ""})
    (folder / "logs/b.txt").symlink_to("gone")
    assert left_out(export(folder)) == {".hydra", ".DS_Store", "logs/b.txt"}


def test_a_link_out_of_a_tar_is_named():
    link = tarfile.TarInfo("vocab.txt")
    link.type, link.linkname = tarfile.SYMTYPE, "../vocab.txt"
    with tarfile.open("in.tar", "w") as archive:
        archive.add(save(TENSORS))
        archive.addfile(link)
    assert left_out(doctor("fix", "in.tar", "-o", "out.pt", "--no-verify")) == {"vocab.txt"}


@pytest.mark.parametrize("packed", [False, True])
def test_the_graph_of_a_saved_model_is_named(packed):
    Path("saved/variables").mkdir(parents=True)
    write_tensorflow("saved/variables/variables.index")
    Path("saved/saved_model.pb").write_bytes(b"\x08\x01\x12\x04graf")
    source = shutil.make_archive("saved", "tar", "saved") if packed else "saved"
    assert left_out(doctor("fix", source, "-o", "out.pt", "--no-verify")) == {"saved_model.pb"}


def test_tensors_that_were_exported_under_a_second_name_are_not_named_as_left_out(state):
    path = save({"latest": state, "best": state, "loss": torch.ones(1)})
    assert left_out(doctor("fix", path, "-o", "out.pt", "--no-verify", "--weights", "best")) == {"loss"}


@pytest.mark.parametrize(
    "leftover", ["adapter_config.json", "chat_template.jinja", "generation_config.json", "added_tokens.json"]
)
def test_an_output_folder_whose_other_files_would_change_the_model_is_refused(leftover):
    source = folder_with("model", CONFIG | {"tokenizer.json": "{}"})
    folder_with("out", {leftover: "{}"})
    for words in ([], ["--dry-run"]):
        assert export(source, "--force", *words).finding("cannot-write")["keys"] == [leftover]
    assert {path.name for path in Path("out").iterdir()} == {leftover, "model.safetensors"}


@pytest.mark.parametrize("size, status", [(3, 0), (4, 2)])
def test_a_tokenizer_in_the_output_folder_serves_only_a_model_with_its_vocabulary(size, status):
    folder_with("out", {"config.json": json.dumps({"model_type": "mine", "vocab_size": size}), "tokenizer.json": "{}"})
    assert export(folder_with("model", CONFIG), "--force").status == status


def test_a_file_may_shadow_its_own_source_and_no_other_model():
    Path("base").mkdir()
    base = save(TENSORS, "base/pytorch_model.bin")
    result = refused(save(TENSORS), "--arch", base, "--force", out="base/model.safetensors")
    assert "pytorch_model.bin" in result.finding("cannot-write")["message"]
    assert_same(fixed(base, out="base/model.safetensors"), TENSORS)


def write_tabnet(path):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("model_params.json", "{}")
        archive.write(save(TENSORS, "network.pt"))


def write_nemo(path):
    with tarfile.open(path, "w:gz") as archive:
        archive.add(save(TENSORS, "model_weights.ckpt"))
        archive.addfile(tarfile.TarInfo("model_config.yaml"), io.BytesIO())


@pytest.mark.parametrize("write", [write_tabnet, write_nemo, WRITERS["script.pt"]], ids=["tabnet", "nemo", "script"])
def test_a_librarys_own_file_is_sound_and_gives_its_weights_only_on_request(write):
    write("saved")
    assert doctor("diagnose", "saved").codes() == set()
    assert refused("saved").codes() == {"own-format"}
    assert_same(fixed("saved", "--weights-only"), TENSORS)


def test_an_archive_with_settings_of_an_unknown_library_is_not_unpacked_unasked():
    with zipfile.ZipFile("in.zip", "w") as archive:
        archive.writestr("hparams.yaml", "width: 3")
        archive.write(save(TENSORS))
    assert "own-format" in refused("in.zip").codes("error")
    assert_same(fixed("in.zip", "--accept", "own-format"), TENSORS)


def test_the_experts_of_a_deepspeed_checkpoint_are_joined():
    Path("step").mkdir()
    experts = [{f"moe.deepspeed_moe.experts.deepspeed_experts.{n}.weight": torch.randn(2, 2)} for n in range(2)]
    for number, expert in enumerate(experts):
        save(expert, f"step/layer_0_expert_{number}_mp_rank_00_model_states.pt")
    save({"module": {"fc.weight": TENSORS["kernel"]}, "num_experts": [2]}, "step/mp_rank_00_model_states.pt")
    save({"optimizer": None}, "step/expp_rank_0_mp_rank_00_optim_states.pt")
    assert_same(fixed("step"), {"fc.weight": TENSORS["kernel"], **experts[0], **experts[1]})
    Path("step/layer_0_expert_1_mp_rank_00_model_states.pt").unlink()
    assert refused("step").codes() == {"missing-shard"}


def test_a_mindspore_entry_without_its_type_is_named_and_the_rest_is_kept():
    data = bytearray(sample("mindspore.ckpt").read_bytes())
    data[data.index(b"\x12\x07Float32")] ^= 0x20
    Path("in.ckpt").write_bytes(data)
    assert refused("in.ckpt").finding("damaged")["keys"] == ["kernel"]
    assert_same(fixed("in.ckpt", "--accept", "damaged"), {"bias": TENSORS["bias"]})


@pytest.mark.parametrize("item", [lambda n: n, float, str], ids=["int", "float", "text"])
def test_a_pickle_past_the_limit_on_steps_is_refused_before_they_are_run(monkeypatch, item):
    monkeypatch.setattr(limits, "PICKLE_STEPS", 100_000)
    monkeypatch.setattr(machine, "MANY_STEPS", 4096)
    rounds = []
    monkeypatch.setattr(machine, "allow_cancel", lambda: rounds.append(1))  # It is called once in 4096 steps.
    assert doctor("diagnose", save({"list": [item(n) for n in range(150_000)]})).codes() == {"over-limit"}
    assert len(rounds) < 5
    assert doctor("diagnose", save({"list": [item(n) for n in range(40_000)], **TENSORS})).codes() == set()


@pytest.mark.parametrize("ids, code", [([0, 1, 2, 3], "stale-buffers"), ([3, 2, 1, 0], "unexpected-keys")])
def test_position_ids_are_dropped_unasked_only_if_they_count_upwards(ids, code):
    path = save(TENSORS | {"position_ids": torch.tensor([ids])})
    assert doctor("diagnose", path, "--arch", save(TENSORS, "target.pt")).codes() == {code}


@pytest.mark.parametrize("name", ["flat.safetensors", "model.gguf", "array.npy"])
def test_a_file_whose_line_ends_were_converted_is_never_exported(name):
    np.save(name, TENSORS["kernel"]) if name == "array.npy" else sample(name)
    data = Path(name).read_bytes()
    header = data.index(TENSORS["kernel"].numpy().tobytes()) if name == "model.gguf" else 0
    Path(name).write_bytes(data[:header] + data[header:].replace(b"\n", b"\r\n"))
    assert refused(name, "--accept", "all").codes() == {"damaged"}
