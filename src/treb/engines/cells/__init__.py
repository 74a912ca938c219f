"""The default engine: a masked-cell network, attention over donor rows and linear experts.

To read it in order: `tokens`, `network`, `masking`, `train` and `optimizers` are the masked model; `queries`,
`search`, `neighbours` and `attention` borrow from other rows; `linear`, `linked` and `blend` are the other
experts; `config`, `data` and `engine` make one fit, and `model` is its result.
"""

from treb.engines.cells.engine import CellsEngine
from treb.engines.cells.model import CellsModel

__all__ = ["CellsEngine", "CellsModel"]
