"""Edits: small serialisable values that turn one checkpoint into another without reading a tensor."""
