"""Runs the checkout, installed or not."""

import sys
from importlib import import_module, util
from pathlib import Path

if __name__ == "__main__":
    root = Path(__file__).resolve().parent
    spec = util.spec_from_file_location(
        "checkpoint_doctor", root / "app/public/__init__.py", submodule_search_locations=[str(root)]
    )
    assert spec and spec.loader
    sys.modules[spec.name] = package = util.module_from_spec(spec)
    spec.loader.exec_module(package)
    import_module("checkpoint_doctor.app.launch").main()
