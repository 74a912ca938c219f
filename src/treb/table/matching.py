"""MOVED"""

from treb.table.typed import MOST_COLUMNS as MOST_COLUMNS
from treb.table.typed import Declarations as Declarations
from treb.table.typed import TypedTable as TypedTable
from treb.table.typed import check_order as check_order
from treb.table.typed import find_column as find_column
from treb.table.typed import learn_schema as learn_schema
from treb.table.typed import markers as markers
from treb.table.typed import na_entries as na_entries
from treb.table.typed import read_new_rows as read_new_rows
from treb.table.typed import read_options as read_options
from treb.table.typed import read_table as read_table
