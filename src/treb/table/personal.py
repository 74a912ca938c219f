"""MOVED"""

from treb.table.identifiers import is_unshown as is_unshown
from treb.table.identifiers import personal_details as personal_details
