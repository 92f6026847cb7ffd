"""What a model expects: the catalogue, and every other source of a target architecture."""
