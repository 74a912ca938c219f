"""The engine for tables with more columns than rows. It needs no PyTorch.

    regression  probabilistic PCA for a first guess, then a Gaussian process over the rows for each feature
    model       a table as standardised features, the fitted model, and its forecasts and draws
    engine      one fit, round by round. Start reading here.

A feature's *partners* are the features that correlate most with it. `z` is a table of standardised features,
with NaN for a blank. The fields of the model's dataclasses are keys in saved files, so they keep their names.
"""

from treb.engines.wide.engine import WideEngine
from treb.engines.wide.model import WideModel

__all__ = ["WideEngine", "WideModel"]
