"""MOVED"""

from treb.table.domain import CODE_LIKE as CODE_LIKE
from treb.table.domain import LEAST_CELLS as LEAST_CELLS
from treb.table.domain import Fences as Fences
from treb.table.domain import is_code_like as is_code_like
