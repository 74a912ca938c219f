"""The default engine: a masked-cell network, attention over other rows, and experts that are stacked with it.

    row -> tokens -> network -> attention over donors and neighbours -> blend with the experts -> forecast

The files, each of which builds only on those above it:

    config      the tuned numbers, and the sizes that depend on the effort and the table's shape
    tokens      a table as tensors, and the coordinates in which rows are compared
    network     the masked-cell network, and its predictions
    masking     which cells are hidden in training
    training    the training data, the optimizers, and the network's training loop
    search      the nearest donors (rows of the fitted table), and neighbours (in a group or in time)
    attention   the heads over those rows, and the gate that mixes them with the network
    blend       the stacking weights, which make one forecast of that mixture and the experts
    experts     the `Expert` protocol, and the linear experts
    linked      the experts for rows that are linked by a group or a time
    engine      one fit from start to end, and the fitted model. Start reading here.

To add an expert, write a class that follows `experts.Expert` (`LinearExperts` is the shortest example), and
append it to `engine.EXPERTS`. It is then fitted, saved, restored and asked for predictions like the others,
and the blend learns its weight on held-out cells.

The letters in the comments on shapes:

    e  ensemble members        n, b  rows of a table, of a batch     t  target cells
    c  columns                 o     predicted columns               k  bins
    d  coordinates of a row    m, a  columns, coordinates of a target's feature subset
    w  width of a layer        s     shortlisted rows                h  attention heads
"""

from treb.engines.cells.engine import CellsEngine, CellsModel

__all__ = ["CellsEngine", "CellsModel"]
