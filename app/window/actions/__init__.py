"""What the menus and buttons do: each asks the user, starts a job on the state, and shows its result."""
