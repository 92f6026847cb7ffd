from pathlib import Path

import checkpoint_doctor
import numpy as np
import pytest
import torch
import twins
from checkpoint_doctor.engine.base.progress import Cancelled, Watcher, watched_by
from checkpoint_doctor.engine.checks.context import Options
from checkpoint_doctor.engine.edits.base import apply_edits
from checkpoint_doctor.engine.probe import handover
from checkpoint_doctor.engine.probe.child import samples, searching
from checkpoint_doctor.engine.probe.child.language import TEXT
from checkpoint_doctor.engine.probe.client import Probe
from checkpoint_doctor.engine.targets.resolving import TargetRequest
from checkpoint_doctor.engine.tasks.convert.conversion import compare_outputs
from checkpoint_doctor.engine.tasks.request import Request
from conversions import assert_computes_the_same, convert, is_proved, trained
from helpers import TESTS, assert_same, doctor, load, save

RENAME = ["--accept", "renamed-keys", "--accept", "transposed"]
IDS = torch.randint(twins.WORDS, (3, 7), generator=torch.Generator().manual_seed(1))


def spec(name):
    return f"{TESTS / 'twins.py'}:{name}"


def models(name, source, target, target_name=None):
    words = ["--source-arch", spec(name), "--arch", spec(target_name or name)]
    for option, args in (("--source-arch-arg", source), ("--arch-arg", target)):
        words += [word for key, value in args.items() for word in (option, f"{key}={value}")]
    return words


@pytest.mark.parametrize(
    "source, target",
    [
        ({"seed": 1}, {"seed": 2}),
        ({"seed": 1, "tied": True}, {"seed": 2, "tied": True}),
        ({"seed": 1, "tied": True}, {"seed": 2}),
        ({"seed": 1, "qkv": "kvq"}, {"seed": 2}),
        ({}, {"rotary": "neighbours"}),
        ({"seed": 1, "rotary": "neighbours", "shared": 2}, {"seed": 2, "qkv": "vqk", "shared": 2}),
        ({"seed": 1, "rotary": "neighbours", "qkv": "kqv"}, {"seed": 2, "qkv": "vqk"}),
        ({"seed": 1, "qkv": "by_head"}, {"seed": 2, "qkv": "kqv"}),
        ({"seed": 1, "qkv": "vkq"}, {"seed": 2, "qkv": "by_head"}),
        ({"seed": 1, "qkv": "vkq", "rotary": "neighbours"}, {"seed": 2, "qkv": "stacked"}),
        ({"qkv": "by_head", "shared": 2}, {"qkv": "stacked", "shared": 2, "rotary": "neighbours"}),
        ({"qkv": "stacked", "shared": 2}, {"qkv": "by_head", "shared": 2}),
        ({"qkv": "stacked", "rotary": "neighbours"}, {"qkv": "by_head"}),
        ({"seed": 1, "qkv": "stacked", "shared": 2}, {"seed": 2, "qkv": "kvq", "shared": 2}),
        ({"seed": 1}, {"seed": 2, "gated": "up_first"}),
        ({"gated": "alternating"}, {"gated": "gate_first"}),
        ({"seed": 1, "bare": True}, {"seed": 2}),
        ({"seed": 1, "bare": True, "shared": 2}, {"seed": 2, "shared": 2, "qkv": "stacked", "gated": "up_first"}),
        ({"seed": 1}, {"seed": 2, "bare": True, "qkv": "stacked"}),
        ({"seed": 1, "bare": True}, {"seed": 2, "qkv": "stacked"}),
    ],
    ids=str,
)
def test_the_search_finds_the_conversion(jobs, source, target):
    model = trained(twins.Decoder(**source))
    assert is_proved(convert(*models("Decoder", source, target), *RENAME))
    assert_computes_the_same(twins.Decoder(**target), model, IDS)


@pytest.mark.framework
def test_a_real_child_searches_and_its_recipe_replays_with_no_framework(monkeypatch):
    model = trained(twins.Decoder(seed=1, qkv="by_head"))
    options = models("Decoder", {"seed": 1, "qkv": "by_head"}, {"seed": 2})
    assert is_proved(convert(*options, *RENAME, "--save-recipe", "recipe.json", "--timeout", 300))
    assert_computes_the_same(twins.Decoder(seed=2), model, IDS)
    monkeypatch.setattr(Probe, "run", None)
    assert doctor("fix", "in.pt", "-o", "again.pt", "--recipe", "recipe.json", "--no-verify").status == 0
    assert_same(load("again.pt"), load("out.pt"))


def test_what_the_search_found_is_reviewed_first(jobs):
    trained(twins.Decoder())
    result = convert(*models("Decoder", {}, {"rotary": "neighbours"}))
    assert result.status == 1 and not Path("out.pt").exists()
    assert any("rotary" in line for line in result.finding("renamed-keys")["fix"]["evidence"])


def test_layers_that_were_dropped_and_made_up_are_paired_instead(jobs):
    model = trained(twins.Decoder(seed=1))
    result = convert(*models("Decoder", {"seed": 1}, {"seed": 2, "qkv": "stacked"}), "--accept", "all")
    assert is_proved(result) and not result["untrained"] and not result["left_out"]
    assert_computes_the_same(twins.Decoder(seed=2, qkv="stacked"), model, IDS)


def test_a_grid_that_is_flattened_another_way(jobs):
    model = trained(twins.Pictures())
    assert is_proved(convert(*models("Pictures", {}, {"channels_last": True}), *RENAME))
    assert_computes_the_same(twins.Pictures(channels_last=True), model, torch.randn(2, 3, 32, 32))


@pytest.mark.parametrize("target, first", [({"second": "ReLU"}, "y.weight"), ({"softmax": True}, "z.weight")])
def test_models_that_differ_are_told_where(jobs, target, first):
    trained(twins.chain())
    options = models("chain", {}, {"names": "wxyz", **target})
    result = convert(*options, "--accept", "all")
    assert result.status == 1 and not Path("out.pt").exists()
    assert result.finding("outputs-differ")["keys"][0] == first
    result = convert(*options, *RENAME, "--accept", "outputs-differ")
    assert not is_proved(result) and "does not compute" in result["proof"]["message"]


@pytest.mark.parametrize("classes", [3, 0])
def test_a_new_head_or_none_is_no_difference_and_hides_none(jobs, classes):
    trained(twins.chain())
    result = convert(*models("chain", {}, {"names": "wxyz", "classes": classes}), "--accept", "all")
    assert is_proved(result) and "up to the head" in result["proof"]["message"]
    other = {"names": "wxyz", "classes": classes, "second": "ReLU"}
    assert "outputs-differ" in convert(*models("chain", {}, other), "--accept", "all").codes()


def test_a_cast_is_no_difference(jobs):
    trained(twins.Decoder(seed=1))
    result = convert(*models("Decoder", {"seed": 1}, {"seed": 2, "qkv": "kqv"}), *RENAME, "--dtype", "bfloat16")
    assert is_proved(result) and "before the cast" in result["proof"]["message"]
    assert {tensor.dtype for tensor in load("out.pt").values()} == {torch.bfloat16}


def test_the_source_may_be_wrapped_and_nested(jobs):
    state = {f"module.net.{key}": value for key, value in trained(twins.chain()).state_dict().items()}
    save({"model": state, "epoch": 3})
    assert is_proved(convert(*models("chain", {}, {"names": "wxyz"}), *RENAME))


def test_between_torch_and_mindspore(jobs):
    model = trained(twins.Gated())
    options = models("Gated", {}, {}, "cell")
    assert is_proved(doctor("fix", "in.pt", "-o", "out.ckpt", *options, *RENAME))
    back = models("cell", {}, {}, "Gated")
    assert is_proved(doctor("fix", "out.ckpt", "-o", "out.pt", *back, *RENAME))
    assert_same(load("out.pt"), model.state_dict())
    assert len(doctor("run", "out.ckpt", "--arch", spec("cell"))["layers"]) == 5


def why_not_proved(*words):
    result = convert(*words, *RENAME)
    assert not is_proved(result) and "not proved" in result["proof"]["message"]
    return result["outputs"]["message"]


def test_what_cannot_be_run_is_not_proved(jobs, monkeypatch):
    trained(twins.chain())
    assert "source model is not known" in why_not_proved("--arch", spec("chain"), "--arch-arg", "names=wxyz")
    options = models("chain", {}, {"names": "wxyz"})
    assert "RuntimeError" in why_not_proved(*options, "--input", "2x7")
    assert "does not load into" in why_not_proved(*models("Gated", {}, {"names": "wxyz"}, "chain"))
    assert convert(*options, *RENAME, "--input", "nothing.npz").status == 2
    trained(twins.NeedsText())
    assert "no input could be inferred" in why_not_proved(*models("NeedsText", {}, {"name": "dense"}))
    trained(twins.Pictures())
    assert "random" in why_not_proved(*models("Pictures", {"noisy": True}, {}))
    assert "hardly depend" in why_not_proved(*models("Pictures", {"deaf": True}, {"deaf": True}))
    monkeypatch.setattr(handover, "_SPARE_MEMORY", 1 << 60)
    assert "memory" in why_not_proved(*models("Pictures", {}, {}))


def test_a_repair_that_converts_nothing_runs_no_model(jobs):
    save({f"model.{key}": value for key, value in trained(twins.chain()).state_dict().items()})
    result = convert("--arch", spec("chain"))
    assert result.status == 0 and result["outputs"] is None and "comparing" not in jobs


def test_a_folders_config_is_its_source_model(jobs):
    import transformers

    sizes = {"vocab_size": 40, "hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 4, "pad_token_id": 0}
    sizes |= {"intermediate_size": 48, "rms_norm_eps": 1e-5, "eos_token_id": 2}
    trained(transformers.LlamaForCausalLM(transformers.LlamaConfig(**sizes))).save_pretrained("llama")
    transformers.Phi3Config(**sizes, architectures=["Phi3ForCausalLM"]).save_pretrained("phi")
    assert is_proved(doctor("fix", "llama", "-o", "out.pt", "--arch", "phi/config.json", *RENAME))


def test_an_old_head_is_not_paired_with_a_new_one_of_its_shape(jobs):
    import transformers

    sizes = {"vocab_size": 40, "hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.BertConfig(**sizes, intermediate_size=24)
    trained(transformers.BertForMaskedLM(config)).save_pretrained("bert")
    target = ["--arch", "transformers:BertForSequenceClassification", "--arch-config", "bert/config.json"]
    words = ["fix", "bert", "-o", "out.pt", "--force", *target, "--accept", "all"]
    untrained = doctor(*words)["untrained"]
    assert "bert.pooler.dense.weight" in untrained and "comparing" not in jobs
    result = doctor(*words, "--source-arch", "bert/config.json")
    assert is_proved(result) and result["untrained"] == untrained


def test_two_model_files_keep_their_own_neighbours(jobs):
    for folder, activation in (("one", "Tanh"), ("two", "ReLU")):
        Path(folder).mkdir()
        Path(folder, "twin_parts.py").write_text(f"from torch.nn import {activation} as Activation")
        layers = "torch.nn.Linear(4, 4), twin_parts.Activation()"
        Path(folder, "net.py").write_text(f"import torch, twin_parts\nnet = torch.nn.Sequential({layers})")
    trained(torch.nn.Sequential(torch.nn.Linear(4, 4)))
    assert "outputs-differ" in convert("--source-arch", "one/net.py:net", "--arch", "two/net.py:net").codes()


def rotary_revision():
    trained(twins.Decoder())
    target = TargetRequest(spec("Decoder"), {"rotary": "neighbours"})
    return Request(target, source_model=TargetRequest(spec("Decoder"))).open(Path("in.pt"))


def test_each_layers_difference_and_the_search_as_the_window_asks(jobs):
    revision = rotary_revision()
    before = compare_outputs(revision, Options(), Probe())
    assert before.verdict == "different" and not before.fix
    assert next(layer.name for layer in before.layers if layer.state == "different") == "o0"
    after = compare_outputs(revision, Options(), Probe(), search=True)
    assert after.verdict == "same" and {layer.state for layer in after.layers} == {"same"}
    assert apply_edits(revision.source, after.fix.edits).weights.shapes == revision.source.weights.shapes


def test_the_search_is_bounded(jobs, monkeypatch):
    monkeypatch.setattr(searching, "MOST_RUNS", 1)
    result = compare_outputs(rotary_revision(), Options(), Probe(), search=True)
    assert result.verdict == "different" and "reached its limit" in result.findings[0].detail


@pytest.mark.framework
def test_the_search_reports_progress_and_can_be_cancelled():
    revision = rotary_revision()
    watcher = Watcher(lambda label, done, total: label.startswith("Searching") and watcher.stop.set())
    with watched_by(watcher), pytest.raises(Cancelled):
        compare_outputs(revision, Options(), Probe(timeout=300), search=True)


def run(name, *words):
    return doctor("run", "in.pt", "--arch", spec(name), *words)


def test_run_gives_each_layers_statistics(jobs):
    model = trained(twins.chain())
    np.savez("input.npz", x=(x := torch.randn(3, 6)).numpy())
    result = checkpoint_doctor.run("in.pt", spec("chain"), input="input.npz")
    assert [layer["name"] for layer in result.layers] == [name for name, _ in model.named_children()]
    last, expected = result.layers[-1], model(x)
    assert (last["max"], last["std"]) == pytest.approx((expected.max().item(), expected.std(correction=0).item()))
    assert not result.findings
    assert "after_b" in doctor("run", "in.pt", "--arch", spec("chain"), as_json=False).text


@pytest.mark.parametrize(
    "value, code, first",
    [(float("nan"), "implausible-outputs", "b"), (0, "implausible-outputs", None), (1e6, "activation-overflow", "b")],
)
def test_run_locates_faults(jobs, value, code, first):
    state = trained(twins.chain()).state_dict()
    state["b.weight"].fill_(value)
    save(state)
    result = run("chain")
    assert result.status == 0 and result.codes() == {code}
    assert next(iter(result.finding(code)["keys"]), None) == first


def test_run_notices_statistics_that_do_not_fit(jobs):
    model = trained(twins.Pictures())
    model.train()(torch.from_numpy(samples.dead_leaves(16, 3, 32, 32)))
    state = model.state_dict()
    save(state)
    assert not run("Pictures").codes()
    state["convs.1.weight"], state["convs.2.weight"] = state["convs.2.weight"], state["convs.1.weight"]
    save(state)
    assert run("Pictures").finding("statistics-mismatch")["keys"][0] == "norms.1"


def test_run_scores_a_language_model(jobs):
    import tokenizers
    import transformers

    words = {word: number for number, word in enumerate(dict.fromkeys(TEXT.split()))}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel(words, "the"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    torch.manual_seed(0)
    sizes = {"vocab_size": len(words), "n_embd": 32, "n_layer": 1, "n_head": 2, "bos_token_id": 0, "eos_token_id": 0}
    model = transformers.GPT2LMHeadModel(transformers.GPT2Config(**sizes)).eval()
    model.save_pretrained("model")
    assert "no tokenizer" in doctor("run", "model")["not_checked"][0]
    transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer).save_pretrained("model")
    assert doctor("run", "model").codes() == {"implausible-outputs"}
    ids = torch.tensor([tokenizer.encode(TEXT).ids])
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    for _ in range(30):
        optimizer.zero_grad()
        model(ids, labels=ids).loss.backward()
        optimizer.step()
    model.save_pretrained("model")
    result = doctor("run", "model")
    assert not result.codes() and result["loss"] == pytest.approx(model(ids, labels=ids).loss.item(), rel=1e-3)


def test_run_says_why_it_cannot(jobs):
    trained(twins.chain())
    assert doctor("run", "in.pt").status == 2
    assert run("Gated").status == 1
    assert run("chain", "--input", "2x7").codes() == {"run-failed"}
    trained(twins.NeedsText())
    assert "--input" in run("NeedsText").finding("run-failed")["message"]


def test_old_torch_is_named_as_the_reason_for_no_run(jobs, monkeypatch):
    trained(twins.chain())
    monkeypatch.setattr(torch, "__version__", "1.13.1")
    message = run("chain").finding("run-failed")["message"]
    assert "needs torch 2" in message and "--input" not in message
