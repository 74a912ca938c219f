"""State and enforce what must hold in a row. Finding rules in a table is the job of `treb.discover`.

    text --parsing--> Rule --constraints_of--> constraints --enforcement--> fills that keep them

A rule is made of relations or a conditional blank (`expressions.py`), or of lookups (`lookups.py`).
`constraints.py` gives these one interface, and says how to add a kind of rule.
"""
