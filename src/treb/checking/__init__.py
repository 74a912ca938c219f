"""Find the observed cells that are probably wrong."""
