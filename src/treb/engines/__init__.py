"""The engines, by name. Each is imported only when it is used, since PyTorch is slow to load."""

from treb.engines.protocol import Engine, Model, Snapshot
from treb.errors import TrebError, require_extra
from treb.importing import collector_paused

ENGINES = ("cells", "paper")
EFFORTS = ("quick", "normal", "best")


@collector_paused()
def create(name: str, effort: str, donors: bool) -> Engine:
    if name == "cells":
        from treb.engines.cells import CellsEngine

        return CellsEngine.for_effort(effort, donors)
    _require_paper(name)
    from treb.engines.paper import PaperEngine

    return PaperEngine.for_effort(effort)


@collector_paused()
def restore(name: str, snapshot: Snapshot, device: str = "auto") -> Model:
    if name == "cells":
        from treb.engines.cells import CellsModel

        return CellsModel(snapshot, device)
    _require_paper(name)
    from treb.engines.paper import PaperModel

    return PaperModel.restore(snapshot, device)


def _require_paper(name: str) -> None:
    if name != "paper":
        raise TrebError(f"engine must be one of {', '.join(ENGINES)}, not {name!r}.")
    require_extra("paper", "The paper engine", "transformers")
