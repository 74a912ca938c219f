"""A model of numbers in time: their cycles, their own past, and other series at the same time."""
