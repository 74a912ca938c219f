"""The paper engine at a size that fits a tiny table in about a second."""

from dataclasses import replace

from treb.engines.paper import PaperEngine
from treb.engines.paper.engine import FOR_TABLES

TINY = replace(
    FOR_TABLES, width=16, layers=1, heads=2, feed_forward=32, epochs=3, warm_up=5, learning_rate=1e-2
)


def tiny_paper_engine():
    return PaperEngine(TINY, passes=30, min_steps=1, max_steps=60)
