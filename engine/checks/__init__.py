"""One rule a file; `diagnosis` lists and runs them, and `report` writes up what they find."""
