"""Internal: icons, the architecture catalogue and desktop files."""
