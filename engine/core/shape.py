"""The sizes of a tensor's axes."""

Shape = tuple[int, ...]
