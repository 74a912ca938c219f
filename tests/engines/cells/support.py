import numpy as np
import torch

from treb.engines.cells.tokens import Codebook, Vocabulary


def vocabulary_of(values, labels=(), device="cpu", dtype=torch.float64):
    """The columns named in `labels` hold codes."""
    observed = [column[~np.isnan(column)] for column in values.T]
    codebooks = [
        Codebook.from_labels(column, int(column.max()) + 1)
        if j in labels
        else Codebook.from_numbers(column, 16)
        for j, column in enumerate(observed)
    ]
    return Vocabulary(codebooks, torch.device(device), dtype)


def mixed_values(rows, columns=4):
    """Numbers with a fifth blank, but the last column has five labels."""
    rng = np.random.default_rng(0)
    values = np.column_stack([rng.standard_normal((rows, columns - 1)), rng.integers(5, size=rows)])
    return np.where(rng.random(values.shape) < 0.2, np.nan, values)
