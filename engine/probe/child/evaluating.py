"""Runs a model on the user's arrays or images in batches, and scores it."""

from __future__ import annotations

import zipfile
from typing import Any, Callable, Iterator

from . import images
from .building import build, is_cell
from .loaders import by_plain_name, careful_loading
from .paging import releasing_pages
from .proving import load_strictly

UNSCALED = 32  # no normalized image reaches this


def run(request: dict[str, Any], send: Callable[..., None]) -> dict[str, Any]:
    model = build(request["target"])
    _load_weights(model, request["weights"])
    scorer = _Scorer(_mindspore_predictor(model) if is_cell(model) else _torch_predictor(model))
    if "files" in request:
        result = _run_on_images(scorer, images.plan(model, request), request, send)
    else:
        result = _run_on_arrays(scorer, request, send)
    if not scorer.samples:
        return result
    count = scorer.samples
    if scorer.gives_probabilities:
        result["preprocessing"] += " The model's outputs were taken as probabilities."
    return {"accuracy": scorer.correct / count, "loss": scorer.loss / count, "samples": count, **result}


def _load_weights(model: Any, path: str) -> None:
    """Fills the model from a bare state dict that the engine wrote."""
    if is_cell(model):
        import mindspore

        with careful_loading("mindspore"):
            load_strictly(model, mindspore.load_checkpoint(path))
        return
    import torch

    with careful_loading("torch"), by_plain_name(path) as name:
        state = torch.load(name)
    with releasing_pages(path):
        load_strictly(model, state)


class _Scorer:
    def __init__(self, predict: Callable[[Any], Any]) -> None:
        self._predict = predict
        self.samples = 0
        self.correct = 0
        self.loss = 0.0
        self.gives_probabilities = False

    def predict(self, batch: Any) -> Any:
        import numpy as np

        scores = self._predict(batch).astype(np.float64)
        if scores.ndim != 2 or scores.shape[0] != len(batch) or scores.shape[1] < 2:
            raise ValueError(f"the model's output has shape {scores.shape}, not (samples, classes)")
        if not np.isfinite(scores.max(1)).all():
            raise ValueError("the model's output holds NaN or infinity")
        return scores

    def add(self, scores: Any, truth: Any) -> Any:
        """Adds a batch to the score, and returns which of its samples were right."""
        import numpy as np

        # A model that ends in a softmax gives probabilities, and a second softmax would flatten them.
        self.gives_probabilities = bool((scores >= 0).all() and np.allclose(scores.sum(1), 1, rtol=0, atol=1e-3))
        if self.gives_probabilities:
            scores = np.log(np.maximum(scores, np.finfo(np.float32).tiny))
        shifted = scores - scores.max(1, keepdims=True)
        right = scores.argmax(1) == truth
        self.loss += float((np.log(np.exp(shifted).sum(1)) - shifted[np.arange(len(truth)), truth]).sum())
        self.correct += int(right.sum())
        self.samples += len(truth)
        return right


def _run_on_images(
    scorer: _Scorer, chosen: images.Preprocessing, request: dict[str, Any], send: Callable[..., None]
) -> dict[str, Any]:
    classes = [{"name": name, "samples": 0, "correct": 0} for name in request["classes"]]
    unreadable: list[str] = []
    doubts = {"unreadable": unreadable, "assumed": not chosen.origin and not request["mean"]}
    for batch, labels in images.batches(request["files"], chosen, request["batch_size"], unreadable):
        scores = scorer.predict(batch)
        if not scorer.samples:
            known, doubts["class_order"] = _outputs(request["classes"], request["outputs"], scores.shape[1])
            if known is None and not request["may_guess_order"]:
                return {"unplaced": doubts["class_order"]}
            outputs = known or list(range(len(classes)))
        right = scorer.add(scores, [outputs[label] for label in labels])
        for label, is_right in zip(labels, right.tolist()):
            classes[label]["samples"] += 1
            classes[label]["correct"] += is_right
        send(progress=[scorer.samples, len(request["files"])])
    if not scorer.samples:
        raise ValueError("none of the images could be read")
    for entry, output in zip(classes, outputs):
        entry["output"] = output
    return {"preprocessing": chosen.describe(), "classes": classes, "doubts": doubts}


def _outputs(names: list[str], stated: list[int] | None, width: int) -> tuple[list[int] | None, str]:
    """Returns the model's output for each subfolder, or None if nothing tells it, and any reason for doubt."""
    if len(names) > width:
        raise ValueError(f"there are {len(names)} subfolders, and the model has {width} classes")
    if stated and all(0 <= output < width for output in stated):
        return stated, ""
    in_order = list(range(len(names)))
    numbers = [int(name) for name in names] if all(name.isdecimal() for name in names) else None
    if len(names) == width:
        if numbers and numbers != sorted(numbers):
            return in_order, "The subfolders are sorted as text, as ImageFolder does, so 10 comes before 2."
        return in_order, ""
    if numbers and max(numbers) < width:
        return numbers, ""
    return None, f"The model has {width} classes, and there are {len(names)} subfolders."


def _run_on_arrays(scorer: _Scorer, request: dict[str, Any], send: Callable[..., None]) -> dict[str, Any]:
    import numpy as np

    largest = 0.0
    all_bytes = True
    with zipfile.ZipFile(request["data"]) as archive:
        if not {"x.npy", "y.npy"} <= set(archive.namelist()):
            raise ValueError(f"the data needs arrays x and y, and has {[n[:-4] for n in archive.namelist()]}")
        labels = _labels(np.load(archive.open("y.npy")))
        for batch in _batches(archive.open("x.npy"), request["batch_size"], len(labels)):
            inputs = _normalized(batch, request["mean"], request["std"])
            all_bytes = all_bytes and _holds_bytes(batch)
            if all_bytes:
                largest = max(largest, float(np.abs(inputs).max()))
            scores = scorer.predict(inputs)
            if labels.min() < 0 or labels.max() >= scores.shape[1]:
                raise ValueError(f"y runs from {labels.min()} to {labels.max()}, for {scores.shape[1]} classes")
            scorer.add(scores, labels[scorer.samples : scorer.samples + len(batch)])
            send(progress=[scorer.samples, len(labels)])
    normalization = images.describe_normalization(request["mean"], request["std"])
    doubts = {"unscaled": largest} if all_bytes and largest > UNSCALED else {}
    return {"preprocessing": f"{batch.dtype} as stored, {normalization}.", "classes": [], "doubts": doubts}


def _holds_bytes(batch: Any) -> bool:
    """Says whether the values are bytes, or pixels that were turned to floats and not scaled."""
    if batch.dtype.kind == "f" and batch.ndim > 2:
        return bool(((batch >= 0) & (batch <= 255) & (batch == batch.round())).all())
    return bool(batch.dtype == "uint8")


def _labels(y: Any) -> Any:
    if y.ndim == 2 and y.shape[1] > 1 and ((y == 0) | (y == 1)).all() and (y.sum(1) == 1).all():
        return y.argmax(1)
    if y.ndim == 0 or y.size != len(y) or not y.size or (y != y.astype("int64")).any():
        raise ValueError("y must hold one class number, or one one-hot row, for each sample")
    return y.reshape(-1).astype("int64")


def _batches(file: Any, size: int, count: int) -> Iterator[Any]:
    """Slices an .npy stream without loading it whole."""
    import numpy as np

    npy = np.lib.format
    read_header = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
    shape, column_major, dtype = read_header(file)
    if shape[:1] != (count,):
        raise ValueError(f"x has shape {shape}, but y has {count} labels")
    if column_major:  # The samples are interleaved, so none is whole before the end.
        whole = np.frombuffer(file.read(), dtype).reshape(shape, order="F")
    for start in range(0, count, size):
        if column_major:
            batch = whole[start : start + size]
        else:
            batch = np.frombuffer(file.read(size * int(np.prod(shape[1:])) * dtype.itemsize), dtype)
        yield batch.reshape((-1, *shape[1:])).astype(dtype.newbyteorder("="), order="C")


def _normalized(batch: Any, mean: list[float], std: list[float]) -> Any:
    import numpy as np

    if mean:
        shape = [1] * batch.ndim
        if len(mean) > 1:
            channels = [axis for axis in (1, -1) if batch.ndim > 1 and batch.shape[axis] == len(mean)]
            if not channels:
                raise ValueError(f"there are {len(mean)} means, and a sample of x has shape {batch.shape[1:]}")
            shape[channels[0]] = len(mean)
        return (batch.astype("float32") - np.reshape(mean, shape).astype("f4")) / np.reshape(std, shape).astype("f4")
    # Bytes are pixels; wider integers are token ids.
    return batch.astype("float32" if batch.dtype.kind in "fb" or batch.dtype == "uint8" else "int64")


def _logits(output: Any) -> Any:
    if isinstance(output, dict):
        return output["logits"]
    return output[0] if isinstance(output, (tuple, list)) else output


def _torch_predictor(model: Any) -> Callable[[Any], Any]:
    import torch

    model.eval()
    dtype = next((p.dtype for p in model.parameters() if p.is_floating_point()), torch.float32)

    def predict(batch: Any) -> Any:
        inputs = torch.from_numpy(batch)
        with torch.no_grad():
            return _logits(model(inputs.to(dtype) if inputs.is_floating_point() else inputs)).double().numpy()

    return predict


def _mindspore_predictor(model: Any) -> Callable[[Any], Any]:
    import mindspore

    model.set_train(False)

    def predict(batch: Any) -> Any:
        try:
            output = model(mindspore.Tensor(batch))
        except SystemError:  # MindSpore 2.10's first call in a process fails under NumPy 2
            output = model(mindspore.Tensor(batch))
        return _logits(output).astype(mindspore.float32).asnumpy()

    return predict
