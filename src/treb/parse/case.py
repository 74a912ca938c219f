"""Decide whether labels that differ only in case are one label, in a fitted table and in new rows alike."""

import re
from collections import Counter
from collections.abc import Collection

_GENOTYPE = re.compile(r"(?i)(?:([a-z])[/|]?\1)+")  # Aa, RrYy or A/a
_WORD = re.compile(r"[^\W\d_]{4}|[a-zA-Z][a-z]{2}|[A-Z]{3}")  # a label with none is a symbol: S or MeV
_MIN_SYMBOLS_PER_CASE = 2


def case_sensitive_labels(labels: Collection[str]) -> set[str]:
    """Return those of a column's distinct labels whose case is part of their meaning.

    It is in a genotype. It is in symbols too, if those that have one spelling keep to no one case.

    >>> sorted(case_sensitive_labels(["s", "S", "m", "kg", "Hz", "V", "none"]))
    ['Hz', 'S', 'V', 'kg', 'm', 's']
    >>> case_sensitive_labels(["M", "m", "F", "X"])
    set()
    """
    genotypes = set(filter(_GENOTYPE.fullmatch, labels))
    symbols = [label for label in labels if label.lower() != label.upper() and not _WORD.search(label)]
    spellings = Counter(map(str.lower, symbols))
    is_lower = [symbol.islower() for symbol in symbols if spellings[symbol.lower()] == 1]
    has_both_cases = min(is_lower.count(True), is_lower.count(False)) >= _MIN_SYMBOLS_PER_CASE
    return genotypes.union(symbols) if has_both_cases else genotypes
