"""Parse text as numbers, dates, labels and blanks, for files and frames alike. Start at `interpret.py`."""
