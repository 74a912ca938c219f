"""MOVED"""

from treb.util.statistics import Gaussian as Gaussian
