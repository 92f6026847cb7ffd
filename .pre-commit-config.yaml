repos:
  - repo: https://github.com/astral-sh/ruff-pre-commit
    rev: v0.17.8 # Keep this equal to the ruff in pyproject.toml.
    hooks:
      - id: ruff-check
        args: [--fix]
      - id: ruff-format
  - repo: local
    hooks:
      - id: static
        name: mypy and the layer contracts
        entry: python scripts/check_static.py
        language: system
        types: [python]
        pass_filenames: false
