"""How much a relation's record on held-out rows says, beyond what chance would."""

from scipy.special import rel_entr

LEAST_SURPRISE = 14  # in nats, beyond what the number of possible relations explains: one in a million


def surprise(tests: int, broken: float, chance: float) -> float:
    """That only a share of the `tests` is `broken`, if each held by `chance`. It is Chernoff's bound."""
    if 1 - broken <= chance:
        return 0.0
    return tests * float(rel_entr(1 - broken, chance) + rel_entr(broken, 1 - chance))
