"""Each module here is one kind of target. `resolving.KINDS` lists them."""
