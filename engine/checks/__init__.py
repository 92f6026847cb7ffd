"""Checks: one module for each rule. `diagnosis.CHECKS` lists them, and their docstrings are the manual."""
