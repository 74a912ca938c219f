"""Read, sample, fit, fill and write: what `treb.impute` and the command run. A whole file is one chunk."""
