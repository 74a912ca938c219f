import warnings

import numpy as np
import pandas as pd
from scipy.special import expit

from treb.errors import TrebWarning
from treb.pipeline.job import Job


def learned(table, columns=None):
    """A table's schema and cells."""
    job = Job(pd.DataFrame(table), columns=columns, find_links=False)
    return job.schema, job.table.cells


def holed(table, rate=0.25, seed=0):
    return table.mask(np.random.default_rng(seed).random(table.shape) < rate)


def quietly(call, *arguments, **settings):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", TrebWarning)
        return call(*arguments, **settings)


def every_completion(imputer, table, **drawing):
    """The fill, and some draws."""
    return [quietly(imputer.transform, table), *quietly(imputer.draw, table, 3, **drawing)]


def rentals(rows=120):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {"casual": rng.poisson(rng.gamma(1, 20, rows)), "members": rng.integers(0, 400, rows)}
    )
    return table.assign(total=table.casual + table.members, heat=rng.normal(15, 5, rows).round(1))


def clinic(rows=200):
    rng = np.random.default_rng(0)
    sex = rng.choice(["f", "m"], rows)
    height = (np.where(sex == "m", 176, 168) + rng.normal(0, 7, rows)).round()
    births = np.where(sex == "m", np.nan, rng.poisson(2, rows))
    return pd.DataFrame({"births": births, "sex": sex, "height": height})


def trial(rows=400, whole=False):
    """Those who do badly withdraw, so the mean of the given `y3` is too low."""
    rng = np.random.default_rng(0)
    scores = (20 + 2 * rng.normal(size=(rows, 1)) + rng.normal(0, 1.5, (rows, 4)).cumsum(axis=1)).round(1)
    gone = (rng.random((rows, 3)) < expit((scores[:, :3] - 24) / 2)).cumsum(axis=1) > 0
    scores[:, 1:][gone & (not whole)] = np.nan
    table = pd.DataFrame(scores).add_prefix("y")
    return table.assign(status=np.where(gone[:, -1], "withdrew", "completed"))
