"""Turn a frame into typed columns that an engine can read, and forecasts into values that the frame can hold.

`tables` and `cells` read any frame library. `typed` applies the settings, and `kinds` decides what each
column is, which `schema` records. `encoding` converts cells to the engine's numbers, and back.
"""
