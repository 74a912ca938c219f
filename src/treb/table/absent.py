"""MOVED"""

from treb.table.keys import NO_ROW as NO_ROW
from treb.table.keys import AbsentRows as AbsentRows
from treb.table.keys import absent_rows as absent_rows
