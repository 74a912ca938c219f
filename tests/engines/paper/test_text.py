from dataclasses import replace

import numpy as np
import pytest

from tests.engines.paper.offline import cut_network
from treb.engines.paper import text as tokenizers
from treb.engines.paper.text import RowText
from treb.engines.protocol import Variable
from treb.errors import TrebError

NUMBER, LABEL = Variable(), Variable(labels=3)


def fit(variables):
    return RowText.fit(np.array([[0.0], [1.0]]).repeat(len(variables), axis=1), variables)


@pytest.fixture(scope="module")
def mixed():
    return fit([NUMBER, LABEL, NUMBER, Variable(labels=2)])


def test_the_papers_example():
    text = fit([NUMBER, NUMBER])
    assert text.write(np.array([0.2349, 0.7843])) == "column 0: 0.2349, column 1: 0.7843"
    tokens = text.tokenizer.encode("column 0: 0.2349", add_special_tokens=False).tokens
    assert " ".join(tokens) == "column 0 : 0 . 2349"


def test_the_mask_is_id_103(mixed):
    assert mixed.mask_id == 103
    assert (mixed.encode(np.full((1, 4), np.nan))[0, mixed.slots] == 103).all()


def test_each_of_the_10000_numbers_is_one_token_and_reads_back(mixed):
    words = [f"{number:04d}" for number in range(10_000)]
    encoded = mixed.tokenizer.encode(" ".join(f"0.{word}" for word in words), add_special_tokens=False)
    assert encoded.tokens == [token for word in words for token in ("0", ".", word)]
    assert [mixed.tokenizer.decode([each]) for each in encoded.ids[2::3]] == words


def test_a_row_survives_the_round_trip_through_tokens():
    values = np.random.default_rng(0).normal(50, 20, (30, 9))
    text = RowText.fit(values, [NUMBER] * 9)
    ids = text.encode(values)
    assert ids.shape == (30, 64)
    for cells, column, words in zip(values.T, text.columns, ids[:, text.slots].T, strict=True):
        codes = np.array([int(text.tokenizer.id_to_token(word)) for word in words])
        read_back = replace(column, candidates=codes).candidate_values()
        assert read_back == pytest.approx(cells, abs=1.01e-4 * np.ptp(cells))


def test_each_label_of_each_column_has_a_token_of_its_own(mixed):
    assert mixed.write(np.array([0.5, 2, np.nan, 1])) == (
        "column 0: 0.5000, column 1: [c1:2], column 2: 0.[MASK], column 3: [c3:1]"
    )
    assert len({*mixed.candidate_ids[1], *mixed.candidate_ids[3]} - {*mixed.number_ids}) == 5


def test_encoding_gives_what_the_tokenizer_gives_for_the_text():
    rng = np.random.default_rng(0)
    text = fit([NUMBER, Variable(labels=2_500)] * 20)
    values = np.where(np.arange(40) % 2, rng.integers(2_500, size=(20, 40)), rng.random((20, 40)))
    values[rng.random(values.shape) < 0.2] = np.nan
    assert text.encode(values).tolist() == [text.tokenizer.encode(text.write(row)).ids for row in values]


@pytest.mark.parametrize(("variable", "most", "tokens"), [(NUMBER, 73, 512), (LABEL, 102, 511)])
def test_a_row_too_wide_is_refused_with_the_limit_in_columns(variable, most, tokens):
    assert len(fit([variable] * most)) == tokens
    with pytest.raises(TrebError, match=rf"512 tokens.* {most} columns"):
        fit([variable] * (most + 1))


def test_a_tokenizer_once_downloaded_needs_no_network(mixed, monkeypatch):
    tokenizers._bert_file.cache_clear()
    attempts = cut_network(monkeypatch)
    assert tokenizers.extended_tokenizer().token_to_id("[MASK]") == 103
    assert not attempts


def test_a_failed_download_says_what_to_do(monkeypatch):
    def unreachable(*arguments):
        raise ConnectionError

    tokenizers._bert_file.cache_clear()
    monkeypatch.setattr(tokenizers, "try_to_load_from_cache", lambda *arguments: None)
    monkeypatch.setattr(tokenizers, "hf_hub_download", unreachable)
    with pytest.raises(TrebError, match=r"could not download its tokenizer.*Connect once"):
        fit([NUMBER])
