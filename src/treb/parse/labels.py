"""Parse labels and Booleans, and know the markers that stand for a missing value."""

import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from treb.parse.column import (
    Reading,
    is_observed_value,
    is_one_of,
    matches,
    sample_texts,
    to_half_width,
    to_mask,
)
from treb.util.arrays import BoolArray, IntArray

MARKERS = ("na", "n/a", "n.a.", "(na)", "nan", "null", "?", ".", "-", "#n/a", "#null!", "<na>")
SURE_MARKER = "?"  # the one marker that is never an answer
# Publishers mark a blank with : or .. or a dash. Signs such as + and < say something, and are left out.
PUNCTUATION = (
    "[-!-#%-*,./:;?@\\[-\\]_{}\\s\u00a0·\u2010-\u2027\u2212\u2500\u2501\u2e3a\u2e3b\u30fb\u30fc\ufe58\ufe63]+"
)

# In AA, Aa and aa, or Rr and rr, the case is the information.
_GENOTYPE = "(?i)(" + "|".join(f"{letter}[/|]?{letter}" for letter in "abcdefghijklmnopqrstuvwxyz") + ")+"
_MAX_CODE_LENGTH = 2  # "NA" and "-" can be codes; "null" and "N/A" are never taken for one
_SHORT_WORDS = ("no", "ok")  # as short as codes, but no sign that the other labels are codes
_REGIONS = ("emea", "apac", "latam")  # beside these, NA is North America


def read_labels(texts: pa.Array, counts: IntArray, known: Sequence[str] = ()) -> Reading:
    """Give texts that differ only in case or spaces one spelling: the `known` one, or else the commonest."""
    known_labels = pa.array(known, texts.type)
    keys = _normalize(pa.concat_arrays([known_labels, texts]))
    groups = np.asarray(pc.dictionary_encode(keys, null_encoding="encode").indices)
    known_groups, groups = groups[: len(known)], groups[len(known) :]

    # For each text: its group's commonest spelling in the file, and its spelling in the model if it has one.
    by_count = np.argsort(-counts, kind="stable")
    distinct_groups, first = np.unique(groups[by_count], return_index=True)
    in_file = texts.take(by_count[first][np.searchsorted(distinct_groups, groups)])
    in_model = known_labels.take(pc.index_in(groups, pa.array(known_groups)))
    values = pc.coalesce(in_model, in_file)
    file_spellings = dict(zip(in_model.to_pylist(), in_file.to_pylist(), strict=True)) if known else {}
    label_of_key = pa.concat_arrays([known_labels, values])

    def parse(cells: pa.Array) -> pa.Array:
        exact = pc.index_in(cells, pa.array(known, cells.type))  # a model may know two spellings apart
        indices = pc.coalesce(exact, pc.index_in(_normalize(cells), keys))
        return pc.coalesce(label_of_key.take(indices).cast(cells.type), cells)

    return Reading(values, lambda label: file_spellings.get(label, label), parse)


def _normalize(texts: pa.Array) -> pa.Array:
    composed = pc.utf8_normalize(pc.utf8_trim_whitespace(to_half_width(texts)), "NFC")
    spaced = pc.replace_substring_regex(composed, "[\\s\\p{Z}]+", " ")
    return pc.if_else(matches(spaced, _GENOTYPE), spaced, pc.utf8_lower(spaced))


def match_markers(texts: pa.Array, markers: Sequence[str]) -> BoolArray:
    """Return which texts are one of the markers. Case counts only in short codes, so NA is not sodium."""
    exact = to_mask(pc.is_in(texts, pa.array(markers, texts.type)))
    return exact | is_one_of(texts, [marker for marker in markers if len(marker) > _MAX_CODE_LENGTH])


def read_booleans(texts: pa.Array) -> Reading | None:
    values = _parse_booleans(texts)
    if not is_observed_value(values).any() or (is_observed_value(texts) & ~is_observed_value(values)).any():
        return None
    example = sample_texts(texts)[0]
    case = next((case for case in (str.upper, str.lower) if case(example) == example), str.title)
    return Reading(values, lambda value: case(str(value)), _parse_booleans)


def _parse_booleans(texts: pa.Array) -> pa.Array:
    true, false = is_one_of(texts, ["true"]), is_one_of(texts, ["false"])
    return pa.array(true, mask=~(true | false))


def could_be_label(marker: str, labels: Sequence[str]) -> bool:
    """Return whether a marker looks like these labels, as NA does among EU, AS and ZA."""
    if len(marker) > _MAX_CODE_LENGTH:
        return False
    return any(
        _character_classes(label) == _character_classes(marker)
        or (marker == "NA" and label.lower() in _REGIONS)
        for label in labels
        if label.lower() not in _SHORT_WORDS
    )


def _character_classes(text: str) -> str:
    return re.sub("[a-z]", "a", re.sub("[A-Z]", "A", re.sub(r"\W", "-", text)))
