"""Builds a candidate with some settings, as cheaply as possible, and measures how far it is from the checkpoint."""

from __future__ import annotations

import contextlib
import math
import re
import sys
import time
import traceback
from collections import Counter
from typing import Any, Dict, Iterator, Tuple

from ..building import checked
from ..user_code.loading import Loader
from ..user_code.settings import Settings, Usage, define_registered, make_model
from ..user_code.stand_ins import replaced

Layout = Dict[str, Tuple[int, ...]]
WRONG_AXIS = 0.2  # This is the distance of one wrong size. A missing key has a distance of one.
LARGE_PARAMETER = 1 << 18  # A parameter with more values than this goes to the meta device.
_WRAPPERS = re.compile(r"(?<![^.])(module|_orig_mod|_fsdp_wrapped_module|_checkpoint_wrapped_module)\.")
_SPELLINGS = (("parametrizations.weight.original0", "weight_g"), ("parametrizations.weight.original1", "weight_v"))
# Releases of torch, and profilers, add and remove these buffers.
_INCIDENTAL = ("num_batches_tracked", "position_ids", "total_ops", "total_params")


class OutOfTime(BaseException):
    """This is no Exception, so that the user's own handlers let it through."""


def comparable(key: str) -> str:
    """Spells a key without the differences that a diagnosis mends by itself. An incidental key becomes empty."""
    key = _WRAPPERS.sub("", key).lower()
    for new, old in _SPELLINGS:
        key = key.replace(new, old)
    return "" if key.endswith(_INCIDENTAL) else key


class Trial:
    """One attempt to build a candidate. If it failed, `error` says why and `distance` is infinite."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.usage = Usage()
        self.model: Any = None
        self.error: BaseException | None = None
        self.progress: tuple[int, ...] = ()  # A failure with a greater value came later in the constructor.
        self.layout: Layout = {}
        self.wanted: Layout = {}
        self.view: dict[str, Any] = {}
        self.missing: list[str] = []
        self.unexpected: list[str] = []
        self.mismatched: list[str] = []
        self.distance = math.inf

    @property
    def fits(self) -> bool:
        return self.distance == 0

    @property
    def share(self) -> float:
        """Returns the part of the checkpoint's keys that the model has, with the same shapes."""
        loaded = len(self.wanted) - len(self.unexpected) - len(self.mismatched)
        return loaded / max(len(self.wanted) + self.view.get("outside", 0), 1)


class Builder:
    """Builds one candidate again and again."""

    def __init__(self, root: str, candidate: dict[str, Any], views: list[dict[str, Any]]) -> None:
        self.candidate = candidate
        self._deadlines = math.inf, math.inf
        self.loader = Loader(root, candidate["file"], candidate["name"], candidate["line"])
        self._views = [(views[number], _comparable_layout(views[number]["shapes"])) for number in candidate["views"]]
        self._most_parameters = 5000 + 8 * max(len(wanted) for _, wanted in self._views)
        self._tried: dict[str, Trial] = {}

    def limit(self, seconds: float, end: float) -> None:
        """Makes `build` raise OutOfTime after this much of the processor's time, or at `end` by the clock."""
        self._deadlines = time.process_time() + seconds, end

    @property
    def sizes(self) -> list[int]:
        """Returns the commonest sizes among the checkpoint's shapes."""
        counts = Counter(size for _, wanted in self._views for shape in wanted.values() for size in shape)
        return [size for size, _ in counts.most_common(4)]

    def build(self, settings: Settings, defaults: Settings) -> Trial:
        """Builds the candidate.

        A setting that has its default is not passed, so the constructor's own default counts.
        """
        key = repr(sorted(settings.items()))
        if key not in self._tried:
            if time.process_time() > self._deadlines[0] or time.monotonic() > self._deadlines[1]:
                raise OutOfTime
            self._tried[key] = self._attempt(settings, defaults)
        return self._tried[key]

    def _attempt(self, settings: Settings, defaults: Settings) -> Trial:
        trial = Trial(settings)
        given = without_defaults(settings, defaults)
        made: list[Any] = []
        try:
            with _without_values(made, self._most_parameters):
                define_registered(self.loader, self.candidate["registered"])
                name, global_names = self.candidate["name"], self.candidate["globals"]
                trial.model = checked(make_model(self.loader, name, given, global_names, trial.usage))
                trial.layout, ties = _layout_of(trial.model)
        except (Exception, SystemExit) as error:
            frames = traceback.walk_tb(error.__traceback__)
            lines = [line for frame, line in frames if frame.f_code.co_filename in self.loader.modules]
            trial.model, trial.error, trial.progress = None, error, (len(made), *lines)
            return trial
        for view, wanted in self._views:
            _measure(trial, view, wanted, ties)
        return trial


def without_defaults(settings: Settings, defaults: Settings) -> Settings:
    return {name: value for name, value in settings.items() if name not in defaults or differ(value, defaults[name])}


def differ(first: Any, second: Any) -> bool:
    """Returns whether two values differ. A tuple equals a list, since a settings file can spell only lists."""
    if isinstance(first, (list, tuple)) and isinstance(second, (list, tuple)):
        return len(first) != len(second) or any(map(differ, first, second))
    return bool(first != second)


def _comparable_layout(shapes: dict[str, Any]) -> Layout:
    layout = {comparable(key): tuple(shape) for key, shape in shapes.items()}
    layout.pop("", None)
    return layout


def _layout_of(model: Any) -> tuple[Layout, dict[str, int]]:
    """Returns the model's shapes, and an id for each key's tensor, which tied keys share."""
    if hasattr(model, "parameters_dict"):
        state = {parameter.name: parameter for parameter in model.get_parameters()}
    else:
        state = model.state_dict(keep_vars=True)
    # A lazy layer has no shape until it is loaded, and then takes any.
    lazy = {key: (-1,) for key, value in state.items() if type(value).__name__.startswith("Uninitialized")}
    shapes = {key: lazy.get(key) or value.shape for key, value in state.items() if key in lazy or _is_tensor(value)}
    return _comparable_layout(shapes), {comparable(key): id(value) for key, value in state.items()}


def _is_tensor(value: Any) -> bool:
    return hasattr(value, "dtype") and hasattr(value, "shape")


def _measure(trial: Trial, view: dict[str, Any], wanted: Layout, ties: dict[str, int]) -> None:
    """Keeps this view of the checkpoint if the model is nearer to it than to the views before."""
    layout = trial.layout
    filled = {ties[key] for key in layout if key in wanted}
    missing = [key for key in layout if key not in wanted and ties[key] not in filled]
    unexpected = [key for key in wanted if key not in layout]
    mismatched = [key for key in wanted if key in layout and layout[key] not in (wanted[key], (-1,))]
    # Two keys with one shape and different names are nearer than two that have nothing in common.
    renamed = Counter(layout[key] for key in missing) & Counter(wanted[key] for key in unexpected)
    distance = len(missing) + len(unexpected) - 0.5 * sum(renamed.values())
    distance += sum(_shape_distance(layout[key], wanted[key]) for key in mismatched)
    if distance + view["outside"] < trial.distance + trial.view.get("outside", 0):
        trial.view, trial.wanted, trial.distance = view, wanted, distance
        trial.missing, trial.unexpected, trial.mismatched = missing, unexpected, mismatched


def _shape_distance(built: tuple[int, ...], wanted: tuple[int, ...]) -> float:
    """Returns how far apart two shapes are.

    Each wrong axis counts. How wrong it is counts only a little, but gives a search its direction.
    """
    if len(built) != len(wanted):
        return 0.9
    errors = [abs(math.log((ours + 0.5) / (theirs + 0.5))) for ours, theirs in zip(built, wanted) if ours != theirs]
    return sum(WRONG_AXIS + 0.02 * error / (1 + error) for error in errors)


@contextlib.contextmanager
def _without_values(made: list[Any], most: int) -> Iterator[None]:
    """Skips the initialisation of weights, which is most of a constructor's time, and lists each new parameter."""
    torch = sys.modules.get("torch")
    if torch is None:
        yield
        return
    register = torch.nn.Module.register_parameter
    hollow: dict[int, Any] = {}

    def register_parameter(module: Any, name: str, parameter: Any) -> None:
        made.append(parameter)
        if len(made) > most:
            raise MemoryError("it makes far more layers than the checkpoint has")
        if type(parameter) is torch.nn.Parameter and parameter.numel() > LARGE_PARAMETER:
            twin = torch.nn.Parameter(torch.empty_like(parameter, device="meta"), parameter.requires_grad)
            parameter = hollow.setdefault(id(parameter), twin)
        register(module, name, parameter)

    torch.default_generator.manual_seed(0)
    with contextlib.ExitStack() as stack:
        stack.enter_context(replaced(torch.nn.Module, "register_parameter", register_parameter))
        for name in ("uniform_", "normal_", "trunc_normal_", "orthogonal_", "kaiming_uniform_", "kaiming_normal_"):
            stack.enter_context(replaced(torch.nn.init, name, lambda tensor, *args, **kwargs: tensor))
        yield
