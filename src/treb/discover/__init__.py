"""Find structure that nobody stated: groups, row order, equations, lookups and structural missingness."""
