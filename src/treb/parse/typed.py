"""MOVED"""

from treb.parse.interpret import count_labels as count_labels
from treb.parse.interpret import count_texts as count_texts
from treb.parse.interpret import sketch_of as sketch_of
from treb.parse.interpret import text_readers as text_readers
from treb.parse.interpret import typed_column as typed_column
