"""A row as text, `column 0: 0.2349, column 1: [c1:2]`, and as that text's token ids."""

from collections.abc import Sequence
from typing import Self

import numpy as np
from tokenizers import Tokenizer

from treb.arrays import FloatArray, IntArray
from treb.engines.paper.columns import Column
from treb.engines.paper.tokenizer import MASK, NUMBER_WORDS, extended_tokenizer, label_word
from treb.engines.protocol import Variable
from treb.errors import TrebError

MAX_TOKENS = 512
NUMBER_TOKENS = 7  # column 3 : 0 . 2349 ,
LABEL_TOKENS = 5  # column 3 : [c3:1] ,
ROOM = MAX_TOKENS - 1  # [CLS] takes a place, and [SEP] takes that of the last comma


class RowText:
    """Rows differ only in their cells' words, so one row is tokenized and the rest are written into it.

    All rows are thus equally long: nothing is padded, and the attention mask would be all ones.
    """

    def __init__(self, columns: Sequence[Column], tokenizer: Tokenizer) -> None:
        self.columns = tuple(columns)
        self.tokenizer = tokenizer
        self.mask_id = self._ids([MASK]).item()
        self.template = np.array(tokenizer.encode(self.write(np.full(len(columns), np.nan))).ids)
        self.slots = np.flatnonzero(self.template == self.mask_id)  # where each column's word stands
        self.number_ids = self._ids(NUMBER_WORDS)
        self._ids_by_code = [
            self.number_ids if column.scale else self._ids(_label_words(index, column))
            for index, column in enumerate(columns)
        ]
        self.own_ids = [ids[column.own] for ids, column in zip(self._ids_by_code, columns, strict=True)]

    @classmethod
    def fit(cls, values: FloatArray, variables: Sequence[Variable]) -> Self:
        _check_width(variables)
        columns = [Column.fit(cells, each.labels) for cells, each in zip(values.T, variables, strict=True)]
        words = [word for index, column in enumerate(columns) for word in _label_words(index, column)]
        return cls(columns, extended_tokenizer(words))

    def __len__(self) -> int:
        return len(self.template)

    def write(self, row: FloatArray) -> str:
        return ", ".join(f"column {index}: {self._cell(index, value)}" for index, value in enumerate(row))

    def encode(self, values: FloatArray) -> IntArray:
        """(rows, tokens): what the tokenizer gives for each row's text. A blank is the mask token."""
        ids = np.tile(self.template, (len(values), 1))
        for cells, column, slot, ids_by_code in zip(
            values.T, self.columns, self.slots, self._ids_by_code, strict=True
        ):
            given = ~np.isnan(cells)
            ids[given, slot] = ids_by_code[column.codes(cells[given])]
        return ids

    def _cell(self, index: int, value: float) -> str:
        column = self.columns[index]
        if np.isnan(value):
            return f"0.{MASK}" if column.scale else MASK
        code = column.codes(np.array([value])).item()
        return f"0.{NUMBER_WORDS[code]}" if column.scale else label_word(index, code)

    def _ids(self, words: Sequence[str]) -> IntArray:
        return np.array([self.tokenizer.token_to_id(word) for word in words])


def _label_words(index: int, column: Column) -> list[str]:
    return [] if column.scale else [label_word(index, code) for code in column.own]


def _check_width(variables: Sequence[Variable]) -> None:
    needed = sum(LABEL_TOKENS if variable.labels else NUMBER_TOKENS for variable in variables)
    if needed > ROOM:
        raise TrebError(
            f"The paper engine reads at most {MAX_TOKENS} tokens a row, which is {ROOM // NUMBER_TOKENS} "
            f"columns of numbers or {ROOM // LABEL_TOKENS} columns of categories. These {len(variables)} "
            f"columns need {needed + 1}. Ignore some columns, or use the cells engine."
        )
