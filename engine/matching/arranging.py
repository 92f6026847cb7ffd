"""Adds to each link the edits that lay its values out as the model has them."""

import math
from dataclasses import dataclass
from functools import cached_property

from ..base.progress import cancellable
from ..core.names import leaf, parent
from ..core.shape import Shape
from ..edits.conventions import Offset
from ..edits.layout import Regroup, Reshape, Transpose
from .attention import AttentionArranger
from .axes import LINEAR_LAYERS, MOST_CHANNELS
from .conventions import NORMS_PLUS_ONE, PATCHES_BY_PIXELS
from .linked import Linked, are_transposed, is_bare, is_wrapped
from .links import Link
from .signatures import is_flat_kernel, without_ones
from .words import segment_words

# These say what was taken for granted where names and shapes could not tell.
BARE_TRANSPOSED = "A bare square matrix is taken to multiply from the right, and so to be a linear layer's transpose"
PATCH_ORDER = "A linear layer is taken to see each patch channel by channel, and not pixel by pixel"
FLATTENED = "A linear layer is taken to follow a flattened feature map, whose channels come last in the file"
UNFLIPPED = "A transposed convolution's kernel is taken to be stored as Keras stores it; Flax's is also mirrored"


@dataclass
class Arranger:
    linked: Linked

    def arrange(self) -> None:
        attention = AttentionArranger(self.linked)
        for link in cancellable(self.linked.links):
            if not link.role:
                continue
            attention.arrange(link)
            if link.is_one_to_one:
                self._match_axes(link)
                self._transpose_bare_matrix(link)
                self._offset_norm(link)
            else:
                link.axis = self.linked.output_axis(link)
                self._match_axes_of_parts(link)
        self._follow_flattening()

    @cached_property
    def _bare_is_transposed(self) -> bool | None:
        return are_transposed([self.linked.shapes_of(link) for link in self.linked.links if self._is_half_bare(link)])

    def _is_half_bare(self, link: Link) -> bool:
        """Returns whether one side has a linear layer, and the other a matrix that it multiplies by itself."""
        if not link.is_one_to_one or not self.linked.is_linear(link):
            return False
        if is_wrapped(link):
            return True
        if is_bare(link.old[0]) == is_bare(link.new[0]):
            return False
        return is_bare(link.new[0]) or self.linked.target.slots[link.new[0]].layer in LINEAR_LAYERS

    def _match_axes(self, link: Link) -> None:
        """Reshapes a tensor that has other axes in the model, as a MindSpore Conv1d or a 1 × 1 convolution has."""
        old, new = self.linked.shapes_of(link)
        key = link.new[0]
        if (
            self.linked.readings.get(link.old[0])
            and self.linked.target.slots[key].layer.startswith("ConvTranspose")
            and len(new) > 2
        ):
            link.assumptions.append(UNFLIPPED)
        if len(old) == len(new) or None in (self.linked.shapes[link.old[0]], self.linked.target.slots[key].shape):
            return
        if without_ones(old) == without_ones(new):
            link.after.append(Reshape(key, new))
            link.layouts.append("other axes of size one")
        elif len(without_ones(old)) == 2 and without_ones(old) == without_ones(new)[::-1]:
            link.after += [Reshape(key, without_ones(old)), Transpose(key), Reshape(key, new)]
            link.layouts.append("transposed")
        elif is_flat_kernel(old, new):
            if self._is_by_pixels(link, link.old[0], new):
                link.after.append(Regroup(key, (math.prod(new[2:]), new[1]), (1, 0), axis=1))
            link.after.append(Reshape(key, new))
            link.layouts.append("a linear layer as a convolution")
        elif is_flat_kernel(new, old):
            link.after.append(Reshape(key, new))
            if self._is_by_pixels(link, key, old):
                link.after.append(Regroup(key, (old[1], math.prod(old[2:])), (1, 0), axis=1))
            link.layouts.append("a convolution as a linear layer")

    def _match_axes_of_parts(self, link: Link) -> None:
        """Reshapes a fused projection that only one side keeps as a convolution of size one."""
        old = link.match.file_layer.shapes[link.role]
        new = link.match.model_layer.shapes[link.role]
        if old and new and len(old) != len(new) and without_ones(old) == without_ones(new):
            link.after += [Reshape(key, self.linked.target.slots[key].shape or ()) for key in link.new]
            link.layouts.append("other axes of size one")

    def _is_by_pixels(self, link: Link, linear_key: str, kernel: Shape) -> bool:
        if not 1 < kernel[1] <= MOST_CHANNELS:
            return False
        if PATCHES_BY_PIXELS.search(linear_key):
            return True
        link.assumptions.append(PATCH_ORDER)
        return False

    def _transpose_bare_matrix(self, link: Link) -> None:
        old, new = self.linked.shapes_of(link)
        if len(old) != 2 or old != new[::-1] or not self._is_half_bare(link):
            return
        if old == new and self._bare_is_transposed is False:
            return
        bare = link.old[0] if is_bare(link.old[0]) else link.new[0]
        if old == new and self._bare_is_transposed is None and "proj" not in leaf(bare):
            link.assumptions.append(BARE_TRANSPOSED)
        link.after.append(Transpose(link.new[0]))
        link.layouts.append("transposed")

    def _offset_norm(self, link: Link) -> None:
        is_renamed_gain = link.role == "weight" and link.match.file_layer.is_norm and link.old != link.new
        if is_renamed_gain and self.linked.file.gguf in NORMS_PLUS_ONE:
            link.after.append(Offset(link.new[0], -1))
            link.layouts.append("with the one that GGUF adds taken off")

    def _follow_flattening(self) -> None:
        """Regroups the columns of the linear layer that follows a flattened feature map.

        Keras and Flax flatten a feature map with its channels last, and PyTorch with its channels first.
        """
        weights = [link for link in self.linked.links if link.role == "weight" and link.old[0] in self.linked.readings]
        weights.sort(key=lambda link: link.match.model_layer.position)
        kernels = [link for link in weights if self.linked.readings[link.old[0]].layout == "channels first"]
        has_attention = any("attention" in segment_words(parent(link.new[0])) for link in weights)
        if not kernels or has_attention or any(link.role == "weight_hh" for link in self.linked.links):
            return
        channels = self.linked.shapes_of(kernels[-1])[0][0]
        outputs = {self.linked.shapes_of(link)[0][0] for link in weights}
        matrices = [
            link for link in weights if len(self.linked.shapes_of(link)[1]) == 2 and self.linked.is_linear(link)
        ]
        unfed = [link for link in matrices if link.is_one_to_one and self.linked.shapes_of(link)[0][-1] not in outputs]
        if len(unfed) != 1 or channels < 2:
            return
        link = unfed[0]
        pixels, rest = divmod(self.linked.shapes_of(link)[0][-1], channels)
        # Pooled branches that are put side by side, or a mean beside a maximum, are as wide as a few pixels.
        branches = sum(shape[0] == channels != shape[1] for shape, _ in map(self.linked.shapes_of, kernels))
        if pixels > max(branches, 2) and not rest and len(self.linked.shapes_of(link)[0]) == 2:
            link.after.append(Regroup(link.new[0], (pixels, channels), (1, 0), axis=1))
            link.layouts.append("columns by channel")
            link.assumptions.append(FLATTENED)
