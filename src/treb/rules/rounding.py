"""MOVED"""

from treb.rules.columns import LONGEST_SCALE as LONGEST_SCALE
from treb.rules.columns import SINGLE as SINGLE
from treb.rules.columns import Rounding as Rounding
