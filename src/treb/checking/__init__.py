"""Find the given cells that are probably wrong."""
