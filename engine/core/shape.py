"""Names the type of a tensor's shape."""

Shape = tuple[int, ...]
