"""Each module here joins one view to the open documents. `registry.py` lists the pages."""
