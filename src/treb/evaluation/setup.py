"""MOVED"""

from treb import evaluation
from treb.evaluation import Missing as Missing
from treb.evaluation import Setup as Setup

Peer = evaluation.Baseline
RATE = evaluation.DEFAULT_RATE
TIME_BUDGET = evaluation.DEFAULT_TIME_BUDGET
MAX_ROWS = evaluation.DEFAULT_MAX_ROWS
