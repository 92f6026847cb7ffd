"""Folders out: whole, under their library's names, and judged by that library."""

import json
import shutil
from pathlib import Path

import checkpoint_doctor
import pytest
import torch
import transformers
from checkpoint_doctor.engine.tasks.checkpoint_paths import output_names, suggested_output
from helpers import arch, assert_same, doctor, flip, load, prefixed, save
from model_folders import OFFLINE, assert_loads_as, config_of, configure, files_in, halve, llama, rekey, saved


def export(*words, source="model", out="out/"):
    return doctor("fix", source, "-o", out, "--no-verify", *OFFLINE, *words)


def left_out(result):
    return {entry["name"] for entry in result["left_out"]}


def with_training_state(folder="model"):
    save({"state": {0: {"exp_avg": torch.arange(99.0)}}, "param_groups": []}, f"{folder}/optimizer.pt")
    Path(folder, "trainer_state.json").write_text("{}")


@pytest.mark.framework
def test_every_companion_is_carried_and_the_library_proves_it():
    model = llama(tie_word_embeddings=True)
    rekey(lambda state: prefixed(state, "_orig_mod."))
    with_training_state()
    Path("model/1_Pooling").mkdir()
    Path("model/1_Pooling/config.json").write_text('{"pooling": "mean"}')
    before = {name: Path("model", name).read_bytes() for name in files_in("model") - {"model.safetensors"}}
    shutil.copy("model/model.safetensors", "model/model.fp16.safetensors")
    result = doctor("fix", "model", "-o", "out/", "--timeout", 300)
    assert result["proof"]["checks"] == ["from-pretrained"] and left_out(result) == {"model.fp16.safetensors"}
    assert {name: Path("out", name).read_bytes() for name in files_in("out") - {"model.safetensors"}} == before
    assert_loads_as("out", model)
    assert "LlamaForCausalLM.from_pretrained" in result["snippet"]


@pytest.mark.framework
def test_a_folder_that_its_library_refuses_is_discarded():
    llama()
    configure(hidden_act="no-such-function")
    assert "proof-failed" in doctor("fix", "model", "-o", "out/", "--timeout", 300).codes()
    assert [path.name for path in Path().iterdir()] == ["model"]


def test_one_file_names_what_it_leaves_behind():
    llama()
    with_training_state()
    halve("model/optimizer.pt")
    result = export(out="out.safetensors")
    assert result.status == 0 and left_out(result) == files_in("model") - {"model.safetensors"}


def test_the_config_follows_a_cast():
    llama().half().save_pretrained("model")
    export("--dtype", "bfloat16")
    assert transformers.AutoModelForCausalLM.from_pretrained("out").dtype == torch.bfloat16


def test_the_config_follows_more_positions():
    saved("BertModel", max_position_embeddings=16)
    Path("model/tokenizer_config.json").write_text('{"model_max_length": 16}')
    assert export("--extend-positions", 24).status == 0
    assert json.loads(Path("out/tokenizer_config.json").read_text()) == {"model_max_length": 24}
    assert transformers.BertModel.from_pretrained("out")(torch.ones(1, 24, dtype=int))[0].shape[1] == 24


def test_a_config_follows_a_checkpoint_target_or_is_left_out():
    saved("BertForSequenceClassification", num_labels=3)
    save(saved("BertForSequenceClassification", "other", num_labels=5).state_dict(), "five.pt")
    export("--arch", "five.pt", "--accept", "shape-mismatch")
    assert transformers.AutoModelForSequenceClassification.from_pretrained("out").num_labels == 5
    result = export("--arch", "five.pt", "--accept", "shape-mismatch", "--to", "torch", out="pickled/")
    assert "pytorch_model.bin" in files_in("pickled") and not left_out(result) - {
        "classifier.weight",
        "classifier.bias",
    }


@pytest.mark.framework
def test_bare_weights_and_a_config_become_a_folder():
    model = saved("MixtralForCausalLM", num_key_value_heads=2, num_local_experts=3)
    source = save(prefixed(load("model/model.safetensors")), "last.pth")
    result = doctor("fix", source, "-o", "out/", "--arch", "model/config.json", "--timeout", 300)
    assert (result["proof"]["level"], result["proof"]["checks"]) == ("strict-load", ["from-pretrained"])
    assert_loads_as("out", model)


def test_bare_weights_and_a_folder_as_target_become_that_folder():
    model = llama()
    Path("model/tokenizer.json").write_text("{}")
    with_training_state()
    source = save({"state_dict": prefixed(model.state_dict()), "epoch": 3}, "last.pth", "cuda:0")
    assert export("--arch", "model", source=source).status == 0
    assert files_in("out") == {"model.safetensors", "config.json", "generation_config.json", "tokenizer.json"}
    assert_loads_as("out", model)


@pytest.mark.parametrize(
    "name, severity", [("optimizer.pt", "error"), ("tokenizer.json", "error"), ("best.pt", "warning")]
)
def test_a_cut_companion(name, severity):
    llama()
    with_training_state()
    Path("model/tokenizer.json").write_text(json.dumps({"vocab": list(range(300_000))}))
    save({"fc.weight": torch.ones(99)}, "model/best.pt")
    assert doctor("diagnose", "model", *OFFLINE).finding("other-checkpoints")["keys"] == ["best.pt"]
    halve(f"model/{name}")
    finding = doctor("diagnose", "model", *OFFLINE).finding("damaged-companion")
    assert (finding["keys"], finding["severity"]) == ([name], severity)
    assert left_out(export("--accept", "damaged-companion", "--save-recipe", "recipe.json")) == {name}
    assert export("--recipe", "recipe.json", out="again/").status == 0 and name not in files_in("again")


def test_a_flipped_bit_in_the_optimizer():
    llama()
    with_training_state()
    flip("model/optimizer.pt", torch.arange(99.0))
    assert doctor("diagnose", "model", "--deep", *OFFLINE).codes() == {"damaged-companion"}
    assert "checksum" in export().codes() and not Path("out").exists()


def test_a_config_that_is_not_json():
    llama()
    Path("model/config.json").write_text('{"model_type": "llama",}')
    assert export().codes("error") == {"bad-config"} and not Path("out").exists()


def test_a_folder_without_its_config_keeps_its_other_files():
    llama()
    Path("model/config.json").unlink()
    assert export().codes() == {"bad-config"} and files_in("out") == files_in("model")


def test_linked_subfolders_are_copied_or_named():
    llama()
    for name, file in (("1_Pooling", "config.json"), ("data", "rows.csv")):
        Path(name).mkdir()
        Path(name, file).write_text("{}")
        Path("model", name).symlink_to(f"../{name}")
    Path("model/tokenizer.json").symlink_to("../gone")
    assert left_out(export()) == {"data", "tokenizer.json"} and "1_Pooling/config.json" in files_in("out")


def test_earlier_weights_go_and_other_files_stay():
    model = llama()
    Path("out").mkdir()
    Path("out/notes.txt").write_text("mine")
    save({"old.weight": torch.ones(1)}, "out/model.safetensors")
    assert export("--shard-size", "4kB", out="out").status == 2 and len(files_in("out")) == 2
    assert export("--shard-size", "4kB", "--force", out="out").status == 0
    assert_loads_as("out", model)
    assert export("--force", out="out").status == 0
    assert files_in("out") == files_in("model") | {"notes.txt"}


def test_the_source_is_never_the_output():
    llama()
    save(load("model/model.safetensors"), "model/pytorch_model.bin")
    Path("model/model.safetensors").unlink()
    before = files_in("model")
    assert export("--force", out="model").status == 2
    assert export("--force", "--save-recipe", "model/generation_config.json", out="out.pt").status == 2
    assert files_in("model") == before and config_of("model")


def test_the_hugging_face_cache_is_read_through_and_never_written():
    repository = Path("hub/models--org--tiny")
    snapshot = repository / "snapshots" / "0123abcd"
    model = llama(snapshot)
    (repository / "blobs").mkdir()
    for number, path in enumerate(list(snapshot.iterdir())):
        path.rename(repository / f"blobs/{number}")
        path.symlink_to(f"../../blobs/{number}")
    assert export(source=repository).status == 0 and not any(path.is_symlink() for path in Path("out").iterdir())
    assert_loads_as("out", model)
    for out in (f"{snapshot}-fixed/", snapshot / "fixed.safetensors"):
        assert "Hugging Face cache" in export(source=snapshot, out=out).finding("cannot-write")["message"]
    assert suggested_output(snapshot, "") == Path.home() / "tiny-fixed"


def test_a_zipped_folder_comes_out_whole():
    model = llama()
    assert export(source=shutil.make_archive("packed", "zip", ".", "model")).status == 0
    assert files_in("out") == files_in("model")
    assert_loads_as("out", model)


def test_an_adapter_stays_an_adapter():
    import peft

    config = peft.LoraConfig(r=2, target_modules=["q_proj"], init_lora_weights=False)
    adapted = peft.get_peft_model(llama("base"), config)
    adapted.save_pretrained("model")
    assert export("--shard-size", "100B").status == 0 and files_in("out") == files_in("model")
    assert_same(peft.PeftModel.from_pretrained(llama("base"), "out").state_dict(), adapted.state_dict())


def test_a_run_of_checkpoints_gives_a_folder_for_each():
    models = {step: llama(f"run/checkpoint-{step}", rms_norm_eps=step / 100) for step in (1, 2)}
    assert export(source="run", out="out").status == 0
    for step, model in models.items():
        assert_loads_as(f"out/checkpoint-{step}", model)


def test_the_api_takes_a_slash_for_a_folder(state):
    report = checkpoint_doctor.repair(save(state), "v1.5/", verify=False)
    assert report.files == (Path("v1.5/model.safetensors"),)


@pytest.mark.framework
def test_a_models_own_code_still_judges_a_folder(state):
    assert doctor("fix", save(state), "-o", "out/", *arch("Net"), "--timeout", 300)["proof"]["level"] == "strict-load"


def test_output_names_are_distinct_and_valid_on_windows():
    paths = [Path(name) for name in ("a/aux.pt", "a/Best.pt", "b/best.pt", "c/b/best.pt", "a/loss:3.pt")]
    assert [*output_names(paths, None).values()] == ["_aux.pt", "Best.pt", "b-best.pt", "best-3.pt", "loss_3.pt"]
