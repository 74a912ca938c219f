"""The TREB paper's method: write each row as text, and have RoBERTa guess the masked words."""

from treb.engines.paper.engine import PaperEngine, PaperModel

__all__ = ["PaperEngine", "PaperModel"]
