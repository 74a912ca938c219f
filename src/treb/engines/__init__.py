"""The engines by name, and the choice among them. Each is imported on first use, as PyTorch is slow."""

from collections.abc import Sequence

from treb.engines.protocol import Abilities, Engine, Model, Snapshot
from treb.errors import TrebError, require_extra
from treb.util.importing import loading_libraries

DEFAULT = "cells"
PAPER = (
    "Wang, S., et al. (2024). TREB: a BERT attempt for imputing tabular data imputation. arXiv:2410.00022."
)
ABILITIES = {
    "cells": Abilities(
        "Following the masked-prediction approach of TREB (Wang et al., 2024), treb trains a neural network "
        "to predict hidden cells from the rest of their row{donors}, and blends its predictions of numbers "
        "with those of linear models.",
        PAPER,
        uses_links=True,
    ),
    "wide": Abilities(
        "For a wide table, treb predicts each column by a Gaussian process over the rows, whose kernel "
        "combines the rows' overall similarity with the columns most correlated with that one.",
        extrapolates=True,
        draws_jointly=True,
        is_shareable=False,
        is_for_wide_tables=True,
    ),
    "paper": Abilities(
        "treb used the method of TREB (Wang et al., 2024): each row is written as text, and a masked "
        "language model is trained to predict its hidden cells.",
        PAPER,
    ),
}
EFFORTS = ("quick", "normal", "best")
MIN_WIDE_COLUMNS = 64  # with fewer, a table is not wide, however few rows it has
MAX_NARROW_COLUMNS = 2_000  # with more, only the wide engine can take a table


def abilities_of(name: str) -> Abilities:
    """Return what an engine can do. A user's own engine has the plainest abilities."""
    return ABILITIES.get(name, Abilities())


def is_wide(rows: int, columns: int) -> bool:
    return columns > MAX_NARROW_COLUMNS or (columns > rows and columns >= MIN_WIDE_COLUMNS)


def choose(requested: str | Engine, rows: int, columns: int, needs: Sequence[str], has_links: bool) -> str:
    """Name the engine for a table. The default one hands a wide table over to the wide engine.

    `needs` lists the settings in force that the wide engine does not support.
    """
    name = requested.name if isinstance(requested, Engine) else requested
    if name == "wide":
        if needs:
            raise TrebError(f"{needs[0]} needs the cells engine, not 'wide'.")
        return name
    may_hand_over = requested == DEFAULT and not needs
    if columns > MAX_NARROW_COLUMNS and not may_hand_over:
        cause = needs[0] if needs else f"The {name} engine"
        raise TrebError(
            f"{cause} takes at most {MAX_NARROW_COLUMNS:,} columns, and the table has {columns:,}. "
            "Remove that setting, or ignore some columns."
        )
    return "wide" if may_hand_over and not has_links and is_wide(rows, columns) else name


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
        raise TrebError(f"engine must be one of {', '.join(ABILITIES)}, not {name!r}.")
    require_extra("paper", "The paper engine", "transformers")
