"""MOVED"""

from treb.table.names import BIRTH as BIRTH
from treb.table.names import GIVEN_NAMES as GIVEN_NAMES
from treb.table.names import NAME as NAME
