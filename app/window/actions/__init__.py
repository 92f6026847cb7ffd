"""These modules carry out what menus and buttons ask for: each starts a job and shows its result."""
