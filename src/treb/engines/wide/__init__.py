"""The engine for tables with more columns than rows. It needs no PyTorch."""

from treb.engines.wide.engine import WideEngine
from treb.engines.wide.model import WideModel

__all__ = ["WideEngine", "WideModel"]
