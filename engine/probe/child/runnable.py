"""Puts a model of either framework behind one interface, in which NumPy arrays go in and come out as float32."""

from __future__ import annotations

import contextlib
import inspect
from abc import ABC, abstractmethod
from typing import Any, Callable, Dict, Iterator

import numpy as np

from .building import build, is_cell

Arrays = Dict[str, Any]
_ROLES = {
    **dict.fromkeys(("weight", "gamma", "embedding_table"), "weight"),
    **dict.fromkeys(("bias", "beta"), "bias"),
    **dict.fromkeys(("running_mean", "moving_mean"), "mean"),
    **dict.fromkeys(("running_var", "moving_variance"), "variance"),
    "num_batches_tracked": "counter",
}


class CannotRun(Exception):
    """A model cannot be run. The message gives the reason as a clause."""


def layer_and_role(key: str) -> tuple[str, str]:
    """Returns the layer of a key and the key's role in it.

    A parameter with a name of its own is a layer by itself, as in_proj_weight is with its in_proj_bias.
    """
    path, dot, leaf = key.rpartition(".")
    if leaf in _ROLES:
        return path, _ROLES[leaf]
    if leaf.endswith("_bias") or leaf.startswith("bias_"):
        return path + dot + leaf.replace("bias", "weight"), "bias"
    return key, "weight"


def layers_of(keys: Any) -> dict[str, dict[str, str]]:
    """Returns each layer's keys by their role."""
    layers: dict[str, dict[str, str]] = {}
    for key in keys:
        layer, role = layer_and_role(key)
        if role in layers.get(layer, ()):
            layer = key
        layers.setdefault(layer, {})[role] = key
    return layers


def read_arrays(stored: dict[str, Any]) -> Arrays:
    """Maps the file that the engine wrote. Tied tensors come as one array."""
    if not stored["tensors"]:
        return {}
    data = np.memmap(stored["file"], np.uint8, "c")
    made: dict[int, Any] = {}
    for _, dtype, shape, offset in stored["tensors"]:
        made.setdefault(offset, np.ndarray(shape, dtype, data, offset))
    return {key: made[offset] for key, _, _, offset in stored["tensors"]}


def runnable(target: dict[str, Any]) -> Runnable:
    model = build(target)
    return RunnableCell(model) if is_cell(model) else RunnableModule(model)


class Runnable(ABC):
    def __init__(self, model: Any) -> None:
        self.model = model
        self.slots: dict[str, Any] = {}  # These are the framework's own tensors.
        self.layers: dict[str, dict[str, str]] = {}  # A tied tensor belongs to the first of its layers.
        self.seed = 0

    def _set_slots(self, slots: dict[str, Any]) -> None:
        first = {id(tensor): key for key, tensor in reversed(list(slots.items()))}
        self.slots = slots
        self.layers = layers_of(key for key, tensor in slots.items() if first[id(tensor)] == key)

    def shape(self, key: str) -> tuple[int, ...]:
        return tuple(self.slots[key].shape)

    def layer_by_key(self) -> dict[str, str]:
        return {key: layer for layer, keys in self.layers.items() for key in keys.values()}

    def fitting(self, arrays: Arrays) -> Arrays:
        return {key: array for key, array in arrays.items() if key in self.slots and array.shape == self.shape(key)}

    def unfilled(self, keys: Any) -> list[str]:
        """Returns the learned tensors that these keys do not fill under any of their names."""
        filled = {id(self.slots[key]) for key in keys}
        return [key for key, tensor in self.slots.items() if id(tensor) not in filled and self.is_learned(key)]

    def load(self, arrays: Arrays) -> list[str]:
        """Loads the arrays that fit, and returns the learned keys that were left as they were."""
        fitting = self.fitting(arrays)
        self.assign(fitting)
        return self.unfilled(fitting)

    def load_as_published(self, arrays: Arrays) -> list[str]:
        """Loads as `load` does, but with the renames that the model's own library makes."""
        return self.load(arrays)

    @abstractmethod
    def is_learned(self, key: str) -> bool: ...

    @abstractmethod
    def assign(self, arrays: Arrays) -> None: ...

    @abstractmethod
    def modules(self) -> list[tuple[str, Any]]: ...

    @abstractmethod
    def signature(self) -> inspect.Signature: ...

    @abstractmethod
    def call(self, args: list[Any], kwargs: Arrays) -> Any:
        """Calls the model. The arguments are the framework's tensors."""

    @abstractmethod
    def tensor(self, array: Any) -> Any: ...

    @abstractmethod
    def array(self, tensor: Any) -> Any:
        """Returns a float32 copy of the tensor."""

    @abstractmethod
    def is_float(self, value: Any) -> bool:
        """Returns whether the value is a dense tensor of floats."""

    def floats_in(self, value: Any) -> list[Any]:
        """Returns the float tensors of an output, however it is nested. A decoder's cache is left out."""
        if isinstance(value, dict):
            value = [inner for name, inner in value.items() if name != "past_key_values"]
        elif hasattr(value, "__dataclass_fields__"):
            value = list(vars(value).values())
        if isinstance(value, (list, tuple)):
            return [tensor for inner in value for tensor in self.floats_in(inner)]
        return [value] if self.is_float(value) else []

    @contextlib.contextmanager
    def watching(self, watch: Callable[[str, Any, Any, Any], None]) -> Iterator[None]:
        """Calls `watch` with each module's name, the module, its arguments and its output."""
        with contextlib.ExitStack() as hooks:
            for name, module in self.modules():

                def hook(layer: Any, args: Any, output: Any, name: str = name) -> None:
                    watch(name, layer, args, output)

                hooks.callback(module.register_forward_hook(hook).remove)
            yield


class RunnableModule(Runnable):
    def __init__(self, model: Any) -> None:
        import torch

        if torch.__version__.startswith("1."):
            raise CannotRun(f"running a model needs torch 2, and the chosen Python has torch {torch.__version__}")
        super().__init__(model)
        self.torch = torch
        if hasattr(torch.backends, "mha"):  # A fused layer would hide its parts.
            torch.backends.mha.set_fastpath_enabled(False)
        self._take(model)

    def _take(self, model: Any) -> None:
        self.model = model.float()
        self.model.eval()
        state = model.state_dict(keep_vars=True)
        self._set_slots({key: value for key, value in state.items() if isinstance(value, self.torch.Tensor)})

    def load(self, arrays: Arrays) -> list[str]:
        lazy = [key for key, tensor in self.slots.items() if self.torch.nn.parameter.is_lazy(tensor) and key in arrays]
        for key in lazy:
            self.slots[key].materialize(arrays[key].shape)
        fitting = self.fitting(arrays)
        self.model.load_state_dict({key: self.tensor(array) for key, array in fitting.items()}, strict=False)
        return self.unfilled(fitting)

    def load_as_published(self, arrays: Arrays) -> list[str]:
        is_transformers = any(cls.__name__ == "PreTrainedModel" for cls in type(self.model).__mro__)
        if not is_transformers or self._loads_plainly(self.fitting(arrays)):
            return self.load(arrays)
        model, report = type(self.model).from_pretrained(
            None,
            config=self.model.config,
            state_dict={key: self.tensor(array) for key, array in arrays.items()},
            torch_dtype=self.torch.float32,
            output_loading_info=True,
            ignore_mismatched_sizes=True,
        )
        self._take(model)
        resized = [entry if isinstance(entry, str) else entry[0] for entry in report["mismatched_keys"]]
        return [key for key in self.slots if key in (*report["missing_keys"], *resized) and self.is_learned(key)]

    def _loads_plainly(self, arrays: Arrays) -> bool:
        """Returns whether the arrays fill the model.

        Not so if tied tensors differ, since the library then unties them.
        """
        first: dict[int, Any] = {}
        for key, array in arrays.items():
            twin = first.setdefault(id(self.slots[key]), array)
            if twin is not array and not np.array_equal(twin, array):
                return False
        return not self.unfilled(arrays)

    def is_learned(self, key: str) -> bool:
        return isinstance(self.slots[key], self.torch.nn.Parameter) or layer_and_role(key)[1] in ("mean", "variance")

    def assign(self, arrays: Arrays) -> None:
        for key, array in arrays.items():
            self.slots[key].data.copy_(self.tensor(array))

    def modules(self) -> list[tuple[str, Any]]:
        scripted = self.torch.jit.ScriptModule  # Such a module takes no hooks.
        return [(name, module) for name, module in self.model.named_modules() if not isinstance(module, scripted)]

    def signature(self) -> inspect.Signature:
        return inspect.signature(self.model.forward)

    def call(self, args: list[Any], kwargs: Arrays) -> Any:
        self.torch.manual_seed(self.seed)
        with self.torch.no_grad():
            return self.model(*args, **kwargs)

    def tensor(self, array: Any) -> Any:
        return self.torch.from_numpy(np.require(array, requirements="C"))

    def array(self, tensor: Any) -> Any:
        return np.array(tensor.detach().float().numpy())

    def is_float(self, value: Any) -> bool:
        return self.is_dense(value) and bool(value.is_floating_point())

    def is_dense(self, value: Any) -> bool:
        return isinstance(value, self.torch.Tensor) and value.layout == self.torch.strided and not value.is_nested


class RunnableCell(Runnable):
    def __init__(self, model: Any) -> None:
        import mindspore

        super().__init__(model)
        self.mindspore = mindspore
        mindspore.set_context(mode=mindspore.PYNATIVE_MODE)  # A compiled graph calls no hooks.
        # MindSpore 2.10's first exchange with NumPy 2 fails, and later ones work.
        with contextlib.suppress(SystemError):
            mindspore.Tensor([1.0]).asnumpy()
        model.set_train(False)
        self._set_slots({parameter.name: parameter for parameter in model.get_parameters()})

    def is_learned(self, key: str) -> bool:
        return True

    def assign(self, arrays: Arrays) -> None:
        for key, array in arrays.items():
            self.slots[key].set_data(self.mindspore.Tensor(np.array(array, order="C"), self.slots[key].dtype))

    def modules(self) -> list[tuple[str, Any]]:
        return list(self.model.cells_and_names())

    def signature(self) -> inspect.Signature:
        return inspect.signature(self.model.construct)

    def call(self, args: list[Any], kwargs: Arrays) -> Any:
        self.mindspore.set_seed(self.seed)
        try:
            return self.model(*args, **kwargs)
        except SystemError:  # The first call in a process can fail in the same way.
            return self.model(*args, **kwargs)

    def tensor(self, array: Any) -> Any:
        return self.mindspore.Tensor(array.astype("int32") if array.dtype == "int64" else array)

    def array(self, tensor: Any) -> Any:
        return np.array(tensor.astype(self.mindspore.float32).asnumpy())

    def is_float(self, value: Any) -> bool:
        return isinstance(value, self.mindspore.Tensor) and "float" in str(value.dtype).lower()
