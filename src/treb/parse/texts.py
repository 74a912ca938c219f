"""MOVED"""

from treb.parse.column import Texts as Texts
from treb.parse.column import among as among
from treb.parse.column import flags as flags
from treb.parse.column import given as given
from treb.parse.column import matches as matches
from treb.parse.column import sample as sample
from treb.parse.column import with_usual_spaces as with_usual_spaces
from treb.parse.column import without as without
