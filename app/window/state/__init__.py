"""These modules hold what the window knows: open files, their revisions, running jobs and settings."""
