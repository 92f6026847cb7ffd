"""Fuzzes the readers, and all that follows them, with atheris. Any outcome but a result or a Refusal is a find.

Usage: python tests/fuzz_seeds.py FOLDER && python scripts/fuzz.py FOLDER/FAMILY -max_total_time=300
"""

import io
import sys
from contextlib import suppress
from typing import Any

import atheris

with atheris.instrument_imports(include=["checkpoint_doctor"]):
    from checkpoint_doctor.engine.base.findings import Refusal
    from checkpoint_doctor.engine.checks.context import Options
    from checkpoint_doctor.engine.checks.diagnosis import diagnose
    from checkpoint_doctor.engine.core.blobs import Memory
    from checkpoint_doctor.engine.export.writers.registry import WRITERS, require_fit
    from checkpoint_doctor.engine.export.writers.tensor_stream import TensorStream
    from checkpoint_doctor.engine.formats.registry import read_source
    from checkpoint_doctor.engine.formats.source import Source
    from checkpoint_doctor.engine.tasks.fixing.fixes import apply_fixes

LARGEST = 1 << 20  # a small file may describe a huge view, which is slow to read and no fault
ACTIONS = ("os.system", "os.exec", "os.posix_spawn", "subprocess.Popen", "socket.", "pickle.find_class")


def forbid_actions(event: str, arguments: tuple[Any, ...]) -> None:
    if event.startswith(ACTIONS):
        raise SystemError(f"the input caused {event}{arguments}")


def examine(data: bytes) -> None:
    with suppress(Refusal):
        checkpoint = read_source(Source(Memory(data), "input"))
        if sum(tensor.data.size for tensor in checkpoint.tensors.values()) > LARGEST:
            return
        diagnose(checkpoint, None, Options(deep=all(t.count < 1 << 16 for t in checkpoint.tensors.values()))).to_json()
        for writer in (WRITERS["torch"], WRITERS["safetensors"]):
            tree = apply_fixes(checkpoint, None, Options(accept=["all"], weights_only=writer.flat)).fixed.tree
            require_fit(writer, tree)
            writer.write(io.BytesIO(), tree, TensorStream(tree, ()), {})


if __name__ == "__main__":
    import gguf  # noqa: F401 - their own imports start processes, which the hook would blame on an input
    import h5py  # noqa: F401

    sys.addaudithook(forbid_actions)
    atheris.Setup([*sys.argv, "-timeout=10", "-rss_limit_mb=1500", "-max_len=20000"], examine)
    atheris.Fuzz()
