"""Parse labels and Booleans, and know the markers that stand for a missing value."""

import re
import unicodedata
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from treb.parse.case import case_sensitive_labels
from treb.parse.column import (
    FULL_WIDTH_TO_ASCII,
    Reading,
    is_observed_value,
    is_one_of,
    sample_texts,
    to_mask,
)
from treb.util.arrays import BoolArray, IntArray

MARKERS = ("na", "n/a", "n.a.", "(na)", "nan", "null", "?", ".", "-", "#n/a", "#null!", "<na>")
SURE_MARKER = "?"  # the one marker that is never an answer
# Publishers mark a blank with : or .. or a dash. Signs such as + and < say something, and are left out.
PUNCTUATION = (
    "[-!-#%-*,./:;?@\\[-\\]_{}\\s\u00a0·\u2010-\u2027\u2212\u2500\u2501\u2e3a\u2e3b\u30fb\u30fc\ufe58\ufe63]+"
)

_MAX_CODE_LENGTH = 2  # "NA" and "-" can be codes; "null" and "N/A" are never taken for one
_SHORT_WORDS = ("no", "ok")  # as short as codes, but no sign that the other labels are codes
_REGIONS = ("emea", "apac", "latam")  # beside these, NA is North America


def read_labels(texts: pa.Array, counts: IntArray, known: Sequence[str] = ()) -> Reading:
    """Give texts that differ only in case or spaces one spelling: the `known` one, or else the commonest."""
    commonest_first = texts.take(np.argsort(-counts, kind="stable")).drop_null()
    spellings = commonest_first.to_pylist()
    plain = {text: _normalize(text) for text in (*known, *spellings)}
    keep_case = case_sensitive_labels(set(plain.values()))

    label_of = {label: label for label in known}  # a model may know two spellings apart
    label_of_key: dict[str, str] = {}
    for text, normalized in plain.items():
        key = normalized if normalized in keep_case else normalized.lower()
        label_of.setdefault(text, label_of_key.setdefault(key, text))
    labels = pa.array([label_of[text] for text in spellings], texts.type)
    commonest_spelling = {label_of[text]: text for text in reversed(spellings)}

    def parse(cells: pa.Array) -> pa.Array:
        return pc.coalesce(labels.take(pc.index_in(cells, commonest_first)).cast(cells.type), cells)

    return Reading(parse(texts), lambda label: commonest_spelling.get(label, label), parse)


def _normalize(text: str) -> str:
    return " ".join(unicodedata.normalize("NFC", text.translate(FULL_WIDTH_TO_ASCII)).split())


def match_markers(texts: pa.Array, markers: Sequence[str]) -> BoolArray:
    """Return which texts are one of the markers. Case counts only in short codes, so NA is not sodium."""
    exact = to_mask(pc.is_in(texts, pa.array(markers, texts.type)))
    return exact | is_one_of(texts, [marker for marker in markers if len(marker) > _MAX_CODE_LENGTH])


def read_booleans(texts: pa.Array) -> dict[str, Reading]:
    values = _parse_booleans(texts)
    if not is_observed_value(values).any() or (is_observed_value(texts) & ~is_observed_value(values)).any():
        return {}
    example = sample_texts(texts)[0]
    case = next((case for case in (str.upper, str.lower) if case(example) == example), str.title)
    return {"booleans": Reading(values, lambda value: case(str(value)), _parse_booleans)}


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
