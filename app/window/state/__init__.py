"""What the window knows: the open files, their revisions, the running jobs and the settings."""
