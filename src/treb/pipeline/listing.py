"""MOVED"""

from treb.pipeline.writing import PROBABILITY_DECIMALS as PROBABILITY_DECIMALS
from treb.pipeline.writing import as_in_file as as_in_file
