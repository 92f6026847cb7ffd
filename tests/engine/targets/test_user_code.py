"""Finding the model, and its arguments, in the user's own code."""

import json
import runpy
import sys
from pathlib import Path
from textwrap import dedent

import numpy as np
import pytest
import torch
import transformers
from checkpoint_doctor.engine.base.findings import BadRequest
from checkpoint_doctor.engine.core.candidates import Source
from checkpoint_doctor.engine.formats.opening import open_checkpoint
from checkpoint_doctor.engine.probe.client import Probe
from checkpoint_doctor.engine.targets.code.excerpt import find_classes, is_harmless_to_import, program_of
from checkpoint_doctor.engine.targets.code.search import survey
from checkpoint_doctor.engine.targets.resolving import KINDS, TargetRequest, resolve
from helpers import doctor

pytestmark = pytest.mark.framework

HEAD = "import torch\nfrom torch import nn\n"
TRAINS = "\nopen('trained', 'w')\nraise SystemExit('the script ran')\n"
MLP = """
class Mlp(nn.Module):
    def __init__(self, inputs, hidden, outputs=2):
        super().__init__()
        self.first = nn.Linear(inputs, hidden)
        self.last = nn.Linear(hidden, outputs)

    def forward(self, x):
        return self.last(self.first(x).relu())
"""
MIXER = """
class Mixer(nn.Module):
    def __init__(self, width=8, heads=2, dropout=0.1):
        super().__init__()
        self.mix = nn.MultiheadAttention(width, heads, dropout, batch_first=True)
        self.out = nn.Linear(width, 3)

    def forward(self, x):
        return self.out(self.mix(x, x, x)[0].mean(1))
"""


def write(name, *parts):
    path = Path("project", name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(map(dedent, parts)))


def trained(code, call, **beside):
    """Saves the weights of a model that is built outside the project, and returns that model."""
    Path("truth.py").write_text(f"{HEAD}import argparse\n{dedent(code)}\nmodel = {call}")
    model = runpy.run_path("truth.py")["model"].eval()
    Path("project").mkdir(exist_ok=True)
    torch.save({"model": model.state_dict(), **beside}, "project/weights.pt")
    return model


def find(spec="project", **args):
    target = resolve(TargetRequest(spec, args), Probe(), open_checkpoint(Path("project/weights.pt")))
    assert not list(Path().rglob("trained"))
    return target


def rebuilt(target):
    """Returns the model that the target's stand-alone program builds, with the checkpoint's weights."""
    program = program_of(target)
    Path("alone.py").write_text(f"{program.definitions}\nmodel = {program.call}")
    model = runpy.run_path("alone.py")["model"].eval()
    model.load_state_dict(torch.load("project/weights.pt", weights_only=False)["model"])
    return model


def guesses(target):
    return {guess.name: guess.choices for guess in target.found.built.guesses}


STYLES = {
    "a list of widths": (
        """
        class Net(nn.Module):
            def __init__(self, sizes):
                super().__init__()
                self.layers = nn.Sequential(*(nn.Linear(a, b) for a, b in zip(sizes, sizes[1:])))
            def forward(self, x): return self.layers(x)
        """,
        "Net([6, 20, 9, 14, 2])",
        "",
    ),
    "a side that enters through pooling": (
        """
        class Net(nn.Module):
            def __init__(self, side, init_channels, depth):
                super().__init__()
                channels = init_channels
                self.convs = nn.ModuleList(nn.Conv2d(channels, channels, 3) for _ in range(depth))
                self.head = nn.Linear(channels * ((side - 2) // 4) ** 2, 2)
                self.first = nn.Linear(6, 2)
            def forward(self, x): return self.first(x)
        """,
        "Net(30, 5, 3)",
        "",
    ),
    "a settings object that nothing records": (
        """
        class Net(nn.Module):
            def __init__(self, cfg):
                super().__init__()
                self.first = nn.Linear(cfg.data.inputs, cfg["width"])
                self.scale = getattr(cfg, "scale", 1)
            def forward(self, x): return self.first(x) * self.scale
        """,
        "Net(type('C', (dict,), {'data': argparse.Namespace(inputs=6)})(width=11))",
        "",
    ),
    "blocks that are passed in": (
        MLP
        + dedent("""
        class Net(nn.Module):
            def __init__(self, encoder, decoder, act):
                super().__init__()
                self.encoder, self.decoder, self.act = encoder, decoder, act()
            def forward(self, x): return self.decoder(self.act(self.encoder(x)))
        """),
        "Net(Mlp(6, 7, 4), Mlp(4, 9), nn.Tanh)",
        "encoder = Mlp(table.shape[1], 7, 4)\nmodel = Net(encoder, Mlp(4, 9), nn.Tanh).cuda()",
    ),
    "a size that the script computes from its data": (
        """
        columns = len(open("table.csv").readline().split(",")) if __name__ != "<run_path>" else 6
        class Net(nn.Module):
            def __init__(self):
                super().__init__()
                self.first = nn.Linear(columns, 3)
            def forward(self, x): return self.first(x)
        """,
        "Net()",
        "",
    ),
    "a Sequential inside main": (
        "",
        "nn.Sequential(nn.Linear(6, 5), nn.Tanh(), nn.Linear(5, 2))",
        """
        def main():
            width = 5
            model = nn.Sequential(nn.Linear(6, width), nn.Tanh(), nn.Linear(width, 2))
            model = fit(model)
            torch.save(model.state_dict(), "weights.pt")
        """,
    ),
    "options that are parsed at the top of the file": (
        """
        import argparse
        parser = argparse.ArgumentParser()
        parser.add_argument("--width", type=int, default=4)
        parser.add_argument("--gain", type=float, default=2.0)
        opt = parser.parse_args(["--width", "9"] if __name__ == "<run_path>" else None)
        shape = (6, opt.width)
        class Net(nn.Module):
            def __init__(self):
                super().__init__()
                self.first = nn.Linear(*shape)
            def forward(self, x): return self.first(x) * opt.gain
        """,
        "Net()",
        "",
    ),
    "an activation that is looked up by its name": (
        """
        ACTIVATIONS = {"tanh": nn.Tanh, "relu": nn.ReLU}
        class Net(nn.Module):
            def __init__(self, width, activation):
                super().__init__()
                self.first, self.act = nn.Linear(6, width), ACTIVATIONS[activation]()
            def forward(self, x): return self.act(self.first(x))
        """,
        "Net(5, 'tanh')",
        "",
    ),
    "a size that is squared": (
        """
        class Net(nn.Module):
            def __init__(self, outputs=3, scale=4):
                super().__init__()
                self.first = nn.Linear(6, outputs * scale**2)
            def forward(self, x): return self.first(x)
        """,
        "Net(3, 2)",
        "",
    ),
}


@pytest.mark.framework
@pytest.mark.parametrize("code, call, script", STYLES.values(), ids=STYLES)
def test_the_model_that_is_found_computes_what_the_trained_one_did(code, call, script):
    model = trained(code, call)
    write("train.py", "import absent_plots\n", HEAD, code, "\n", script, TRAINS)
    x = torch.randn(2, 6)
    target = find()
    assert target.found.built.fits and torch.equal(rebuilt(target)(x), model(x))


@pytest.mark.framework
def test_a_library_model_with_a_new_head_is_built_without_its_download():
    code = (
        "from torchvision import models\nnet = models.shufflenet_v2_x0_5({})\nnet.fc = nn.Linear(net.fc.in_features, 3)"
    )
    trained(code.format(""), "net")
    write("train.py", HEAD, code.format("weights='DEFAULT'"), "\nnet = net.to('cuda')", TRAINS)
    assert find().found.built.fits


@pytest.mark.framework
def test_a_notebook_gives_the_definition_and_the_sizes_that_were_in_use():
    net = MLP.replace("self, inputs, hidden,", "self,")
    cells = [HEAD, "!pip install x\ninputs, hidden = 6, 7", net, "a = Mlp()", "hidden = 9", net, "b = Mlp()", TRAINS]
    cells = [{"cell_type": "code", "source": cell} for cell in cells]
    write("lesson.ipynb", json.dumps({"cells": cells}))
    model = trained(MLP, "Mlp(6, 7)")
    target = find()
    assert "Mlp@" in target.found.built.arch and find(target.found.built.arch).found.built.fits
    assert torch.equal(rebuilt(target)(torch.ones(6)), model(torch.ones(6)))


@pytest.mark.framework
def test_files_that_use_the_same_names_become_one_program():
    block = "class Block(nn.Linear):\n    def forward(self, x): return super().forward(x) * GAIN\n"
    write("kit/low.py", HEAD, "GAIN = 2\n", block)
    write("kit/high.py", HEAD, "GAIN = 5\n", block)
    net = """
    from . import low
    from kit.high import Block
    import absent_plots
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.a, self.b = low.Block(6, 4), Block(4, 2, bias=False)
        def forward(self, x): return self.b(self.a(x))
        def plot(self): absent_plots.show(self)
    """
    write("kit/net.py", HEAD, net)
    model = trained("", "nn.ModuleDict(dict(a=nn.Linear(6, 4), b=nn.Linear(4, 2, bias=False)))")
    target = find()
    x = torch.randn(6)
    assert torch.allclose(rebuilt(target)(x), model.b(model.a(x)) * 10, atol=1e-5)
    assert program_of(target).imports is None  # Importing the file would need the absent package.
    assert len(find_classes(Path("project"), "Block")) == 2


@pytest.mark.framework
def test_a_file_that_only_defines_names_is_imported_by_the_program():
    write("nets/mlp.py", HEAD, MLP)
    write("train.py", "from nets.mlp import Mlp", TRAINS)
    trained(MLP, "Mlp(6, 7)")
    program = program_of(find())
    assert (program.imports, program.call) == (("from mlp import Mlp",), "Mlp(inputs=6, hidden=7)")
    assert not is_harmless_to_import(Path("project/train.py"))


@pytest.mark.framework
def test_the_path_of_a_settings_file_is_an_argument():
    code = """
    import json
    class Net(nn.Module):
        def __init__(self, cfg):
            super().__init__()
            self.first = nn.Linear(*json.load(open(cfg))["sizes"])
    """
    for name, width in (("large", 20), ("small", 5)):
        write(f"configs/{name}.json", json.dumps({"sizes": [6, width]}))
    trained(code, "Net('project/configs/small.json')")
    write("net.py", HEAD, code)
    assert Path(find().found.built.args["cfg"]).name == "small.json"


@pytest.mark.framework
@pytest.mark.parametrize("stored", [[{"$code": "os.getpid", "$file": None}], "os.getpid", "len(os.getpid)"])
def test_text_that_a_checkpoint_stores_never_becomes_code(stored):
    code = MLP.replace("outputs=2", "outputs=2, extra=None")
    trained(code, "Mlp(6, 7)", args={"inputs": 6, "extra": stored})
    write("net.py", "import os\n", HEAD, code)
    assert "getpid" not in program_of(find()).call.replace("'os.getpid'", "")


PARSER = (
    "import argparse\np = argparse.ArgumentParser()\np.add_argument('--n-head', default=4)\nargs = p.parse_args()\n"
)
RECORDS = {
    "a call": ({"train.py": "from net import Mixer as M\nH = 4\ndef go(h): return M(16, h)\ngo(H)"}, Source.CALL),
    "an option": ({"train.py": f"import net\n{PARSER}net.Mixer(16, args.n_head)"}, Source.OPTION),
    "a settings file": (
        {
            "train.py": "from net import Mixer\nMixer(16, read()['model']['n_head'])",
            "a.yaml": "model: {n_head: 4}\nout: weights.pt",
            "b.yaml": "model: {n_head: 8}\nout: other.pt",
        },
        Source.FILE,
    ),
    "a command": (
        {
            "train.py": f"from net import *\n{PARSER.replace('4', '8')}Mixer(16, args.n_head)",
            "run.sh": "python train.py --n-head 4 \\\n  --out weights.pt",
        },
        Source.FILE,
    ),
}


@pytest.mark.framework
@pytest.mark.parametrize("files, source", RECORDS.values(), ids=RECORDS)
def test_a_recorded_head_count_is_used_and_is_no_guess(files, source):
    trained(MIXER, "Mixer(16, 4)")
    for name, text in {"net.py": HEAD + MIXER, **files}.items():
        write(name, text)
    built = find().found.built
    heads = next(argument for argument in built.arguments if argument.name == "heads")
    assert (heads.value, heads.source, built.guesses) == (4, source, [])


DOUBTS = {
    "nothing records it": "",
    "two calls disagree": "Mixer(16, 4)\nMixer(16, 8)",
    "a branch decides": "if big():\n    heads = 8\nelse:\n    heads = 4\nMixer(16, heads)",
    "the call has other sizes": "Mixer(32, 8)",
}


@pytest.mark.framework
@pytest.mark.parametrize("script", DOUBTS.values(), ids=DOUBTS)
def test_a_head_count_is_a_guess_where(script):
    trained(MIXER, "Mixer(16, 4)")
    write("net.py", HEAD, MIXER)
    write("train.py", "from net import Mixer\n", script)
    assert guesses(find()) == {"heads": (1, 2, 4, 8, 16)}


@pytest.mark.framework
def test_heads_that_show_only_beside_key_value_heads_are_a_guess():
    code = """
    class Net(nn.Module):
        def __init__(self, width, n_heads, n_kv_heads):
            super().__init__()
            self.size = width // n_heads
            self.q, self.k = nn.Linear(width, width), nn.Linear(width, n_kv_heads * self.size)
        def forward(self, x): return self.q(x).view(-1, self.size)
    """
    trained(code, "Net(32, 8, 4)")
    write("net.py", HEAD, code)
    assert {2, 4, 8} <= set(guesses(find())["n_heads"])


@pytest.mark.framework
def test_a_copy_that_is_only_written_differently_is_no_rival():
    trained(MLP, "Mlp(6, 7)")
    write("a.py", HEAD, MLP)
    write("b.py", HEAD, MLP.replace("self.first(x).relu()", "torch.relu(self.first(x))"))
    assert not find().found.rivals
    write("c.py", HEAD, MLP.replace(".relu()", ".tanh()"))
    assert [Path(rival).name for rival in find().found.rivals] == ["c.py:Mlp"]


@pytest.mark.framework
def test_of_two_classes_that_fit_the_one_that_was_saved_under_this_name_is_chosen():
    write("nets.py", HEAD, MLP.replace("Mlp", "Actor").replace(".relu()", ".tanh()"), MLP.replace("Mlp", "Critic"))
    script = "from nets import *\na = Actor(n, 7)\nb = Critic(n, 7)\ntorch.save(a.state_dict(), 'weights.pt')"
    write("train.py", script)
    trained(MLP, "Mlp(6, 7)")
    found = find().found
    assert found.built.arch.endswith("Actor") and not found.rivals


@pytest.mark.framework
def test_blocks_that_a_config_names_are_entered_in_their_registry():
    registry = """
    KNOWN = {}
    def register(kind):
        KNOWN[kind.__name__] = kind
        return kind
    def build(settings):
        settings = dict(settings)
        return KNOWN[settings.pop("type")](**settings)
    """
    net = """
    from registry import build
    class Net(nn.Module):
        def __init__(self, backbone):
            super().__init__()
            self.backbone, self.head = build(backbone), nn.Linear(2, 2)
    """
    write("registry.py", registry)
    write("parts/mlp.py", HEAD, "from registry import register\n@register", MLP)
    write("net.py", HEAD, net)
    write("configs/a.py", "model = dict(type='Net', backbone=dict(type='Mlp', inputs=6, hidden=5))")
    trained(MLP, "nn.ModuleDict(dict(backbone=Mlp(6, 5), head=nn.Linear(2, 2)))")
    assert rebuilt(find()).backbone.first.out_features == 5


@pytest.mark.framework
def test_stored_settings_that_contradict_a_named_class_are_reported():
    trained(MIXER, "Mixer(8, 4)", args={"heads": 4, "dropout": 0.3})
    write("net.py", HEAD, MIXER)
    result = doctor("diagnose", "project/weights.pt", "--arch", "project/net.py:Mixer")
    message = result.finding("contradicted-settings")["message"]
    assert "heads=4" in message and "dropout" not in message
    given = doctor("diagnose", "project/weights.pt", "--arch", "project", "--arch-arg", "heads=1")
    assert "heads=1" in given.finding("contradicted-settings")["message"]


@pytest.mark.framework
def test_a_guess_is_settled_on_data():
    torch.manual_seed(0)
    code = MIXER.replace("self.out(self.mix(x, x, x)[0].mean(1))", "30 * self.out(self.mix(x, x, x)[0][:, 0])")
    model = trained(code, "Mixer(16, 4)")
    write("net.py", HEAD, code)
    x = 4 * torch.randn(200, 5, 16)
    np.savez("data.npz", x=x.numpy(), y=model(x).argmax(1).numpy())
    (settlement,) = doctor("settle", "project/weights.pt", "--arch", "project", "--data", "data.npz")["settlements"]
    assert (settlement["name"], settlement["best"]) == ("heads", 4)


def test_a_guessed_head_count_stops_a_config_until_it_is_accepted():
    sizes = {"vocab_size": 30, "hidden_size": 48, "num_hidden_layers": 1, "intermediate_size": 8}
    model = transformers.BertModel(transformers.BertConfig(**sizes, num_attention_heads=6))
    torch.save(model.state_dict(), "bert.pt")
    words = ["fix", "bert.pt", "-o", "out/", "--no-verify", "--arch", "transformers:BertModel"]
    words += [f"--arch-arg={name}={size}" for name, size in sizes.items()]
    assert doctor(*words).finding("guessed-settings")["severity"] == "error" and not Path("out").exists()
    assert doctor(*words, "--accept", "guessed-settings").finding("guessed-settings")["severity"] == "warning"


WRITES = [
    "open('weights.pt', 'wb').write(b'x'); os.makedirs('logs/run')",
    "os.remove('weights.pt')",
    "__import__('pathlib').Path('weights.pt').write_text('x')",
    "os.system('echo x > weights.pt')",
    pytest.param(
        "torch._C.PyTorchFileWriter('weights.pt').write_end_of_file()",
        marks=pytest.mark.skipif(sys.platform != "linux", reason="Only Linux confines compiled code."),
    ),
]


@pytest.mark.framework
@pytest.mark.parametrize("statement", WRITES)
def test_a_constructor_changes_no_file(statement):
    trained(MLP, "Mlp(6, 7)")
    write("net.py", "import os\n", HEAD, MLP.replace("super().__init__()", f"super().__init__(); {statement}"))
    before = {path: path.is_file() and path.read_bytes() for path in Path("project").rglob("*")}
    result = doctor("diagnose", "project/weights.pt", "--arch", "project/net.py:Mlp", "--quick")
    assert {path: path.is_file() and path.read_bytes() for path in Path("project").rglob("*")} == before
    assert (result.status == 0) == ("logs" in statement)


@pytest.mark.framework
def test_the_nearest_model_is_named_where_none_fits():
    trained(MIXER, "Mixer()")
    write("net.py", HEAD, MLP)
    with pytest.raises(BadRequest, match=r"nearest is net.py:Mlp. It has no place for mix.in_proj_weight"):
        find()


@pytest.mark.framework
def test_an_edit_to_the_code_is_followed():
    trained(MLP, "Mlp(6, 7)")
    write("net.py", HEAD, MLP)
    assert find().found.files == (Path("project/net.py").absolute(),)
    write("net.py", HEAD, MLP.replace("hidden, outputs)", "hidden, 5)"))
    assert find().slots["last.bias"].shape == (5,)


@pytest.mark.parametrize("encoding, first", [("utf-8-sig", ""), ("cp1252", "# coding: cp1252\n")])
def test_a_survey_reads_files_as_people_save_them_and_passes_over_environments(encoding, first):
    trained(MLP, "Mlp(6, 7)")
    text = f"{first}# Größe\n{HEAD}{MLP}\nprint 'old'\nMlp(6, 7)\n"
    Path("project/net.py").write_bytes(text.replace("\n", "\r\n").encode(encoding))
    write("env/pyvenv.cfg", "")
    write("env/lib/other.py", HEAD, MLP)
    found = survey(Path("project"), open_checkpoint(Path("project/weights.pt")))
    assert [(one.args, one.verdict) for one in found.candidates] == [({"inputs": 6, "hidden": 7}, "All 4 names match")]


@pytest.mark.parametrize("kind", KINDS, ids=lambda kind: kind.title)
def test_each_kind_of_target_is_the_first_to_match_its_own_example(kind):
    for name in ("model.py", "config.json", "base.safetensors"):
        Path(name).touch()
    assert next(one for one in KINDS if one.matches(TargetRequest(kind.example))) is kind


@pytest.mark.framework
def test_a_library_model_gets_a_tuple_as_a_tuple():
    torch.save({"x": torch.ones(1)}, "in.pt")
    request = TargetRequest(
        "transformers:ResNetModel", {"depths": (1, 1), "hidden_sizes": (4, 8), "layer_type": ("x",)}
    )
    with pytest.raises(BadRequest, match=r"\('x',\)"):
        resolve(request, Probe(), open_checkpoint(Path("in.pt")))
