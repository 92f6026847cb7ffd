"""One module for each command, with `replies(arguments)`. Only the one that is run is imported."""
