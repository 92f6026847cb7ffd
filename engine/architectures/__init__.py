"""Every source of a target architecture."""
