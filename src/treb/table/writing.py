"""MOVED"""

from treb.table.tables import Patch as Patch
from treb.table.tables import Patches as Patches
from treb.table.tables import categories_like as categories_like
