"""Hugging Face folders, distributed checkpoints and DeepSpeed ZeRO."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import transformers
from helpers import TESTS, assert_same, doctor, fixed, load, refused, save

INDEX = Path("model/model.safetensors.index.json")


@pytest.fixture
def sharded():
    sizes = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 32}
    model = transformers.BertModel(transformers.BertConfig(vocab_size=50, max_position_embeddings=16, **sizes))
    model.save_pretrained("model", max_shard_size="8kB")
    return model.state_dict()


def shards():
    return sorted(Path("model").glob("*-of-*"))


def test_shards_join_by_folder_or_by_index(sharded):
    assert len(shards()) > 2 and doctor("diagnose", "model").codes() == set()
    assert_same(fixed("model"), sharded)
    assert_same(fixed(INDEX), sharded)


def test_written_shards_load_with_from_pretrained(sharded):
    assert doctor("fix", "model", "-o", "again", "--shard-size", "5kB", "--no-verify").status == 0
    assert_same(transformers.BertModel.from_pretrained("again").state_dict(), sharded)


def test_a_missing_shard_is_named_with_its_tensors(sharded):
    lost = load(gone := shards()[1])
    gone.unlink()
    finding = refused("model").finding("missing-shard")
    assert gone.name in finding["message"] and set(finding["keys"]) == set(lost)
    assert_same(fixed("model", "--accept", "missing-shard"), {k: v for k, v in sharded.items() if k not in lost})


def test_a_short_shard(sharded):
    os.truncate(short := shards()[1], short.stat().st_size - 1)
    finding = refused("model").finding("truncated")
    assert short.name in finding["message"] and len(finding["keys"]) == 1


@pytest.mark.parametrize("change", ["misplaced", "absent", "broken"])
def test_a_wrong_index_is_rebuilt(sharded, change):
    index = json.loads(INDEX.read_text())
    places = index["weight_map"]
    index["weight_map"] = dict(zip(places, reversed(places.values()), strict=True))
    INDEX.write_text(json.dumps(index) if change == "misplaced" else "{")
    if change == "absent":
        INDEX.unlink()
    assert doctor("diagnose", "model").codes() == {"bad-index"}
    assert doctor("fix", "model", "-o", "again", "--shard-size", "8kB", "--no-verify").status == 0
    assert_same(transformers.BertModel.from_pretrained("again").state_dict(), sharded)


@pytest.mark.framework
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_json_as_windows_saves_it(sharded, encoding):
    for path in (INDEX, Path("model/config.json")):
        path.write_bytes(path.read_text().replace("\n", "\r\n").encode(encoding))
    assert doctor("diagnose", "model", "--arch", "model/config.json").codes() == {"bad-encoding", "bad-index"}


def test_a_stale_single_file_and_a_lone_shard(sharded):
    old = save({key: value + 1 for key, value in sharded.items()}, "model/model.safetensors")
    assert doctor("diagnose", "model").codes() == {"stale-file"}
    assert_same(fixed("model"), transformers.BertModel.from_pretrained("model").state_dict())
    assert_same(fixed("model"), load(old))
    assert_same(fixed(INDEX), sharded)
    assert doctor("diagnose", shards()[0]).codes() == {"lone-shard"}


@pytest.mark.parametrize(
    "names, read",
    [
        (["model.safetensors", "model.fp16-00001-of-00001.safetensors"], 0),
        (["pytorch_model.bin", "model.fp16.safetensors"], 0),
        (["pytorch_model.bin", "model.safetensors"], 1),
        (["model.safetensors", "adapter_model.safetensors"], 0),
        (["diffusion_pytorch_model.non_ema.safetensors", "diffusion_pytorch_model.fp16.safetensors"], 1),
    ],
)
def test_the_file_that_the_library_prefers_is_read(names, read):
    Path("model").mkdir()
    Path("model/config.json").write_text("{}")
    for number, name in enumerate(names):
        save({"fc.weight": torch.tensor([number])}, f"model/{name}")
    assert fixed("model")["fc.weight"] == read
    assert "stale-file" not in doctor("diagnose", "model").codes()


def test_the_index_that_is_named_is_read():
    Path("run").mkdir()
    for value, name in enumerate(["ema", "model"]):
        source = save({key: torch.full([99], value) for key in "ab"})
        doctor("fix", source, "-o", f"run/{name}.safetensors", "--shard-size", "1kB", "--no-verify")
    assert [fixed(f"run/{name}.safetensors.index.json")["a"][0] for name in ("ema", "model")] == [0, 1]


def test_an_index_whose_shards_are_gone_hides_the_pickle_from_the_library(sharded):
    for shard in shards():
        shard.unlink()
    save(sharded, "model/pytorch_model.bin")
    assert doctor("diagnose", "model").codes() == {"bad-index"}
    assert doctor("fix", "model", "-o", "again/", "--no-verify").status == 0
    assert_same(transformers.BertModel.from_pretrained("again").state_dict(), sharded)


def test_an_index_may_not_point_outside(sharded):
    name = shards()[0].rename(shards()[0].name).name
    INDEX.write_text(INDEX.read_text().replace(name, f"../{name}"))
    assert "outside" in refused("model", "--accept", "all").finding("missing-shard")["message"]


def test_the_links_of_the_hugging_face_cache(sharded):
    Path("blobs").mkdir()
    for number, path in enumerate(list(Path("model").iterdir())):
        path.rename(f"blobs/{number}")
        path.symlink_to(f"../blobs/{number}")
    assert_same(fixed("model"), sharded)


def in_two_processes(script, *words):
    ranks = [subprocess.Popen([sys.executable, TESTS / script, *map(str, (rank, *words))]) for rank in range(2)]
    try:
        assert [rank.wait(300) for rank in ranks] == [0, 0]
    finally:
        for rank in ranks:
            rank.kill()


@pytest.mark.framework
def test_a_distributed_checkpoint_from_two_processes():
    in_two_processes("save_distributed.py")
    expected = torch.load("expected.pt")
    assert_same(fixed("dcp"), expected)
    Path("dcp/__1_0.distcp").unlink()
    assert {"model/rows.weight", "model/columns.weight"} <= set(refused("dcp").finding("missing-shard")["keys"])


@pytest.mark.framework
@pytest.mark.parametrize("stage", [1, 2, 3])
def test_deepspeed_zero_is_consolidated(stage):
    in_two_processes("save_deepspeed.py", stage)
    assert_same(fixed("zero"), torch.load("expected.pt"))
    next(Path("zero").glob("*/*rank_1*_optim_states.pt")).unlink()
    assert refused("zero", "--accept", "all").codes() == {"missing-shard"}
