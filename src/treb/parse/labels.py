"""Labels: which texts are the same answer, and which are no answer."""

import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from treb.parse.texts import Reading, among, flags, given, matches, narrowed, sample
from treb.util.arrays import BoolArray, IntArray

MARKERS = ("na", "n/a", "n.a.", "(na)", "nan", "null", "?", ".", "-", "#n/a", "#null!", "<na>")
TEXT_MARKER = "?"  # the one marker that is never an answer
# Publishers mark a blank with : or .. or a dash. Signs such as + and < say something, and are left out.
PUNCTUATION = (
    "[-!-#%-*,./:;?@\\[-\\]_{}\\s\u00a0·\u2010-\u2027\u2212\u2500\u2501\u2e3a\u2e3b\u30fb\u30fc\ufe58\ufe63]+"
)

# In AA, Aa and aa, or Rr and rr, the case is the information.
_GENOTYPE = "(?i)(" + "|".join(f"{letter}[/|]?{letter}" for letter in "abcdefghijklmnopqrstuvwxyz") + ")+"
_LONGEST_CODE = 2  # "NA" and "-" can be codes; "null" and "N/A" are never taken for one
_WORDS = ("no", "ok")  # as short as codes, but no sign that the other labels are codes
_REGIONS = ("emea", "apac", "latam")  # beside these, NA is North America


def read_labels(texts: pa.Array, counts: IntArray, known: Sequence[str] = ()) -> Reading:
    """Texts that differ only in case or spaces get one spelling: the `known` one, or the commonest."""
    keys = _keys(pa.concat_arrays([pa.array(known, texts.type), texts]))
    groups = np.asarray(pc.dictionary_encode(keys, null_encoding="encode").indices)
    known_groups, groups = groups[: len(known)], groups[len(known) :]
    by_count = np.argsort(-counts, kind="stable")
    present, first = np.unique(groups[by_count], return_index=True)
    in_file = texts.take(by_count[first][np.searchsorted(present, groups)])
    fitted = pa.array(known, texts.type).take(pc.index_in(groups, pa.array(known_groups)))
    spellings = dict(zip(fitted.to_pylist(), in_file.to_pylist(), strict=True)) if known else {}
    values = pc.coalesce(fitted, in_file)
    by_key = pa.concat_arrays([pa.array(known, texts.type), values])

    def parse(others: pa.Array) -> pa.Array:
        places = pc.index_in(others, pa.array(known, others.type))  # a model may know two spellings apart
        places = pc.coalesce(places, pc.index_in(_keys(others), keys))
        return pc.coalesce(by_key.take(places).cast(others.type), others)

    return Reading(values, lambda label: spellings.get(label, label), parse)


def _keys(texts: pa.Array) -> pa.Array:
    composed = pc.utf8_normalize(pc.utf8_trim_whitespace(narrowed(texts)), "NFC")
    spaced = pc.replace_substring_regex(composed, "[\\s\\p{Z}]+", " ")
    return pc.if_else(matches(spaced, _GENOTYPE), spaced, pc.utf8_lower(spaced))


def named_by(texts: pa.Array, named: Sequence[str]) -> BoolArray:
    """Which texts are named. Case counts only in short codes, so that NA does not name sodium."""
    exact = flags(pc.is_in(texts, pa.array(named, texts.type)))
    return exact | among(texts, [text for text in named if len(text) > _LONGEST_CODE])


def read_booleans(texts: pa.Array) -> Reading | None:
    values = _booleans(texts)
    if not given(values).any() or (given(texts) & ~given(values)).any():
        return None
    example = sample(texts)[0]
    case = str.upper if example.isupper() else str.lower if example.islower() else str.title
    return Reading(values, lambda value: case(str(value)), _booleans)


def _booleans(texts: pa.Array) -> pa.Array:
    true, false = among(texts, ["true"]), among(texts, ["false"])
    return pa.array(true, mask=~(true | false))


def could_be_label(marker: str, labels: Sequence[str]) -> bool:
    """Whether a marker looks like these labels, as NA does among EU, AS and ZA."""
    if len(marker) > _LONGEST_CODE:
        return False
    return any(
        _shape(label) == _shape(marker) or (marker == "NA" and label.lower() in _REGIONS)
        for label in labels
        if label.lower() not in _WORDS
    )


def _shape(text: str) -> str:
    return re.sub("[a-z]", "a", re.sub("[A-Z]", "A", re.sub(r"\W", "-", text)))
