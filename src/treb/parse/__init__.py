"""Text to numbers, dates, labels and blanks, for files and frames alike."""
