"""Lists pairs that were written after the matcher and the search, in order to measure them.

The published figure is from their first run. Faults that they showed have been mended since, so a new figure needs new
pairs.
"""

from collections.abc import Callable
from typing import Any

import torch

from ..network import Implementation, Inputs, Network, save_sorted, save_torch
from . import images, others, sequences


def noise(*shape: int) -> Callable[[], torch.Tensor]:
    return lambda: torch.randn(shape)


def ids(count: int, *shape: int) -> Callable[[], torch.Tensor]:
    return lambda: torch.randint(3, count, shape)


def pair(source: Any, target: Any, *makers: Callable[[], torch.Tensor], save: Any = save_torch) -> Network:
    def inputs() -> Inputs:
        return tuple(make() for make in makers)

    sides = Implementation(source.__name__, source, save), Implementation(target.__name__, target)
    return Network(f"{source.__name__} → {target.__name__}", inputs, sides)


IMAGE = noise(3, 3, 32, 32)
TEXT = ids(50, 3, 10)
GRAPH = (noise(10, 9), lambda: torch.rand(10, 10) / 5)
NETWORKS = (
    pair(images.TutorialLeNet, images.paper_lenet, noise(3, 1, 32, 32)),
    pair(images.library_resnet, images.BlogResNet, noise(3, 3, 64, 64)),
    pair(images.library_squeezenet, images.CaffeSqueezeNet, noise(3, 3, 64, 64), save=save_sorted),
    pair(images.LinearExcitation, images.ConvExcitation, IMAGE),
    pair(images.ExampleGenerator, images.NamedGenerator, noise(3, 20, 1, 1)),
    pair(images.MirroredUnet, images.SkipFirstUnet, IMAGE, save=save_sorted),
    pair(images.RetinaPyramid, images.LibraryPyramid, IMAGE),
    pair(images.SimpleVit, images.library_vit, IMAGE),
    pair(images.library_mixer, images.ConvMixing, IMAGE, save=save_sorted),
    pair(images.BranchedInception, images.FusedInception, IMAGE),
    pair(images.TrainedDetector, images.deployed_detector, IMAGE),
    pair(images.ScaleShiftDenoiser, images.FilmDenoiser, IMAGE, ids(50, 3)),
    pair(images.GatewiseConvLstm, images.JointConvLstm, IMAGE),
    pair(sequences.library_gpt2, sequences.LectureGpt, TEXT, save=save_sorted),
    pair(sequences.AudioEncoder, sequences.library_whisper, noise(3, 10, 24)),
    pair(sequences.library_mistral, sequences.FastDecoder, TEXT, save=save_sorted),
    pair(sequences.ListedExperts, sequences.library_mixtral, TEXT),
    pair(sequences.library_opt, sequences.StockLanguageModel, TEXT),
    pair(sequences.ImageStyleTextCnn, sequences.SequenceStyleTextCnn, TEXT),
    pair(sequences.DeepTagger, sequences.StackedTagger, TEXT, lambda: torch.tensor([10, 7, 4])),
    pair(sequences.TutorialTranslator, sequences.CellTranslator, TEXT, TEXT),
    pair(sequences.ScratchRnn, sequences.ConciseRnn, noise(3, 6, 9)),
    pair(sequences.StockCaptioner, sequences.WrittenCaptioner, IMAGE, TEXT),
    pair(sequences.SeparateWaveNet, sequences.FusedWaveNet, noise(3, 1, 40)),
    pair(others.NeuralFiltering, others.NeuralFactorisation, ids(40, 6), ids(55, 6)),
    pair(others.JoinedSage, others.SummedSage, *GRAPH),
    pair(others.PaperGcn, others.LinearGcn, *GRAPH),
    pair(others.ListedNerf, others.NamedNerf, noise(5, 15)),
    pair(others.LibraryPolicy, others.ScriptPolicy, noise(5, 8)),
    pair(others.ConvPointNet, others.LinearPointNet, noise(3, 3, 20), save=save_sorted),
)
