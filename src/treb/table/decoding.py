"""MOVED"""

from treb.table.encoding import categories_with as categories_with
from treb.table.encoding import decode as decode
from treb.table.encoding import expected_errors as expected_errors
from treb.table.encoding import fill_domain as fill_domain
from treb.table.encoding import snap_to_domain as snap_to_domain
from treb.table.encoding import to_patch as to_patch
from treb.table.encoding import to_values as to_values
from treb.table.encoding import with_neutral_values as with_neutral_values
