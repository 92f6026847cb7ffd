"""Runs a model on the user's arrays in batches, and scores it."""

from __future__ import annotations

import zipfile
from typing import Any, Callable, Iterator

from .building import build, is_cell
from .proving import load_weights


def run(request: dict[str, Any], send: Callable[..., None]) -> dict[str, Any]:
    import numpy as np

    model = build(request["target"])
    load_weights(model, request["weights"])
    predict = _mindspore_predictor(model) if is_cell(model) else _torch_predictor(model)
    with zipfile.ZipFile(request["data"]) as archive:
        if not {"x.npy", "y.npy"} <= set(archive.namelist()):
            raise ValueError(f"the data needs arrays x and y, and has {[n[:-4] for n in archive.namelist()]}")
        labels = _labels(np.load(archive.open("y.npy")))
        done, correct, loss = 0, 0, 0.0
        for batch in _batches(archive.open("x.npy"), request["batch_size"], len(labels)):
            scores = predict(_normalized(batch, request["normalize"])).astype(np.float64)
            truth = labels[done : done + len(batch)]
            if scores.ndim != 2 or scores.shape[0] != len(batch) or scores.shape[1] < 2:
                raise ValueError(f"the model's output has shape {scores.shape}, not (samples, classes)")
            if truth.min() < 0 or truth.max() >= scores.shape[1]:
                raise ValueError(f"y runs from {labels.min()} to {labels.max()}, for {scores.shape[1]} classes")
            if not np.isfinite(scores.max(1)).all():
                raise ValueError("the model's output holds NaN or infinity")
            shifted = scores - scores.max(1, keepdims=True)
            loss += float((np.log(np.exp(shifted).sum(1)) - shifted[np.arange(len(truth)), truth]).sum())
            correct += int((scores.argmax(1) == truth).sum())
            done += len(batch)
            send(progress=[done, len(labels)])
    return {"accuracy": correct / done, "loss": loss / done, "samples": done}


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
    if column_major:  # samples are interleaved, so none is whole before the end
        whole = np.frombuffer(file.read(), dtype).reshape(shape, order="F")
    for start in range(0, count, size):
        if column_major:
            batch = whole[start : start + size]
        else:
            batch = np.frombuffer(file.read(size * int(np.prod(shape[1:])) * dtype.itemsize), dtype)
        yield batch.reshape((-1, *shape[1:])).astype(dtype.newbyteorder("="), order="C")


def _normalized(batch: Any, normalize: list[float] | None) -> Any:
    if normalize:
        return (batch.astype("float32") - normalize[0]) / normalize[1]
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
