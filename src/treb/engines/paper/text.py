"""A row as text, `column 0: 0.2349, column 1: [c1:2]`, and as that text's token ids."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Self

import numpy as np
from huggingface_hub import hf_hub_download, try_to_load_from_cache
from tokenizers import Tokenizer

from treb.engines.protocol import Variable
from treb.errors import TrebError
from treb.util.arrays import FloatArray, IntArray

STEPS = 10_000  # a number is scaled to 0 to 1, and written with four decimals

REPOSITORY = "google-bert/bert-base-uncased"
TOKENIZER_FILE = "tokenizer.json"
MASK = "[MASK]"
NUMBER_WORDS = [f"{code:04d}" for code in range(STEPS)]

MAX_TOKENS = 512
NUMBER_TOKENS = 7  # column 3 : 0 . 2349 ,
LABEL_TOKENS = 5  # column 3 : [c3:1] ,
MAX_CELL_TOKENS = MAX_TOKENS - 1  # [CLS] takes one token, and [SEP] replaces the last comma


@dataclass(frozen=True)
class ColumnCodec:
    """Converts one column's values to the codes of its words, and back."""

    scale: Sequence[float] | None  # the least and the greatest number, or None for labels
    candidates: IntArray  # the codes that a fill may take, ascending: all labels, or the observed numbers

    @classmethod
    def fit(cls, values: FloatArray, labels: int) -> Self:
        if labels:
            return cls(None, np.arange(labels))
        observed = values[~np.isnan(values)]
        codec = cls((float(observed.min()), float(observed.max())), np.arange(STEPS))
        return replace(codec, candidates=np.unique(codec.codes(observed)))

    def codes(self, values: FloatArray) -> IntArray:
        """A number's code is 0 to 9999. The maximum is clipped, since 1.0000 has the minimum's decimals."""
        if not self.scale:
            return values.astype(np.int64)
        low, high = self.scale
        # Halved, because the distance between two finite numbers may overflow.
        shares = (values.clip(low, high) / 2 - low / 2) / (high / 2 - low / 2 or 1)
        return np.asarray(np.rint(shares * STEPS).clip(0, STEPS - 1), np.int64)

    def candidate_values(self) -> FloatArray:
        if not self.scale:
            return self.candidates.astype(float)
        (low, high), shares = self.scale, self.candidates / STEPS
        return np.asarray((low * (1 - shares) + high * shares).clip(low, high))

    def nearest_candidate(self, values: FloatArray) -> IntArray:
        """Return, for each value, the position of the nearest code in `candidates`."""
        midpoints = (self.candidates[:-1] + self.candidates[1:]) / 2
        return midpoints.searchsorted(self.codes(values))


def extended_tokenizer(label_words: Iterable[str] = ()) -> Tokenizer:
    tokenizer = Tokenizer.from_file(_bert_file())
    tokenizer.add_tokens([*NUMBER_WORDS, *label_words])
    return tokenizer


@cache
def _bert_file() -> str:
    # Asking the cache first keeps later runs off the network: a download would check for a newer file.
    if isinstance(cached := try_to_load_from_cache(REPOSITORY, TOKENIZER_FILE), str):
        return cached
    try:
        return hf_hub_download(REPOSITORY, TOKENIZER_FILE)
    except Exception as error:  # the hub passes on its HTTP client's errors, whose classes vary by version
        raise TrebError(
            f"The paper engine could not download its tokenizer, {REPOSITORY}, from Hugging Face "
            f"({type(error).__name__}). Connect once, or set HF_HOME to a cache that holds it. "
            "A saved model needs no download."
        ) from error


class RowText:
    """Rows differ only in their cells' words, so one row is tokenized and the rest are written into it.

    All rows are thus equally long: nothing is padded, and the attention mask would be all ones.
    """

    def __init__(self, columns: Sequence[ColumnCodec], tokenizer: Tokenizer) -> None:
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
        self.candidate_ids = [
            ids[column.candidates] for ids, column in zip(self._ids_by_code, columns, strict=True)
        ]

    @classmethod
    def fit(cls, values: FloatArray, variables: Sequence[Variable]) -> Self:
        _check_width(variables)
        columns = [
            ColumnCodec.fit(cells, variable.labels)
            for cells, variable in zip(values.T, variables, strict=True)
        ]
        words = [word for index, column in enumerate(columns) for word in _label_words(index, column)]
        return cls(columns, extended_tokenizer(words))

    def __len__(self) -> int:
        return len(self.template)

    def write(self, row: FloatArray) -> str:
        return ", ".join(f"column {index}: {self._cell(index, value)}" for index, value in enumerate(row))

    def encode(self, values: FloatArray) -> IntArray:
        """Return (rows, tokens), as the tokenizer would for each row's text. A blank is the mask token."""
        ids = np.tile(self.template, (len(values), 1))
        for cells, column, slot, ids_by_code in zip(
            values.T, self.columns, self.slots, self._ids_by_code, strict=True
        ):
            observed = ~np.isnan(cells)
            ids[observed, slot] = ids_by_code[column.codes(cells[observed])]
        return ids

    def _cell(self, index: int, value: float) -> str:
        column = self.columns[index]
        if np.isnan(value):
            return f"0.{MASK}" if column.scale else MASK
        code = column.codes(np.array([value])).item()
        return f"0.{NUMBER_WORDS[code]}" if column.scale else _label_words(index, column)[code]

    def _ids(self, words: Sequence[str]) -> IntArray:
        return np.array([self.tokenizer.token_to_id(word) for word in words])


def _label_words(index: int, column: ColumnCodec) -> list[str]:
    """Write each label by its code, so that no user's text can be mistaken for another word."""
    return [] if column.scale else [f"[c{index}:{code}]" for code in column.candidates]


def _check_width(variables: Sequence[Variable]) -> None:
    needed = sum(LABEL_TOKENS if variable.labels else NUMBER_TOKENS for variable in variables)
    if needed > MAX_CELL_TOKENS:
        numbers, categories = MAX_CELL_TOKENS // NUMBER_TOKENS, MAX_CELL_TOKENS // LABEL_TOKENS
        raise TrebError(
            f"The paper engine reads at most {MAX_TOKENS} tokens a row, which is {numbers} columns of "
            f"numbers or {categories} columns of categories. These {len(variables)} columns need "
            f"{needed + 1}. Ignore some columns, or use the cells engine."
        )
