"""The engines, by name. Each is imported only when it is used, since PyTorch is slow to load."""

from treb.engines.protocol import Engine, Model, Snapshot
from treb.errors import TrebError, require_extra
from treb.util.importing import loading_libraries

ENGINES = ("cells", "wide", "paper")
EFFORTS = ("quick", "normal", "best")
FEWEST_WIDE, MOST_NARROW = 64, 2_000  # columns


def is_wide(rows: int, columns: int) -> bool:
    """Whether the `cells` engine would hand a table over to the `wide` one."""
    return columns > MOST_NARROW or (columns > rows and columns >= FEWEST_WIDE)


@loading_libraries()
def create(name: str, effort: str, donors: bool) -> Engine:
    if name == "cells":
        from treb.engines.cells import CellsEngine

        return CellsEngine.for_effort(effort, donors)
    if name == "wide":
        from treb.engines.wide import WideEngine

        return WideEngine.for_effort(effort)
    _require_paper(name)
    from treb.engines.paper import PaperEngine

    return PaperEngine.for_effort(effort)


@loading_libraries()
def restore(name: str, snapshot: Snapshot, device: str = "auto") -> Model:
    if name == "cells":
        from treb.engines.cells import CellsModel

        return CellsModel(snapshot, device)
    if name == "wide":
        from treb.engines.wide import WideModel

        return WideModel.restore(snapshot)
    _require_paper(name)
    from treb.engines.paper import PaperModel

    return PaperModel.restore(snapshot, device)


def _require_paper(name: str) -> None:
    if name != "paper":
        raise TrebError(f"engine must be one of {', '.join(ENGINES)}, not {name!r}.")
    require_extra("paper", "The paper engine", "transformers")
