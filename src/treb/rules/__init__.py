"""State and enforce what must hold in a row. Finding rules in a table is the job of `treb.discover`.

`parsing.py` turns a text into a `Rule`. Its parts are constraints: relations and conditional blanks
(`expressions.py`), or lookups (`lookups.py`). `enforcement.py` applies them to a table's blanks.
"""
