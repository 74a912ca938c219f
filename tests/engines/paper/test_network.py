from dataclasses import replace

import numpy as np
import pytest
import torch
from transformers import RobertaForMaskedLM

from tests.engines.paper.tiny import TINY
from treb.engines.paper.network import PAPER, SMALL, EpochTrainer, masked_losses
from treb.engines.paper.text import RowText
from treb.engines.protocol import Variable

CPU = torch.device("cpu")
VALUES = np.random.default_rng(0).random((64, 9))
OBJECTIVES = ("tokens", "cells")


@pytest.fixture(scope="module")
def text():
    return RowText.fit(VALUES, [Variable()] * 9)


def test_the_paper_preset_is_the_stated_model_and_takes_real_steps_on_a_cpu(text):
    assert (PAPER.mask_share, PAPER.batch, PAPER.epochs) == (0.15, 64, 500)
    assert {PAPER.lr(step, 282) for step in (0, 1, 100_000)} == {1e-4}
    trainer = EpochTrainer(text, PAPER, 0, CPU)
    model = trainer.network.masked_lm
    assert isinstance(model, RobertaForMaskedLM)
    stated = {
        "vocab_size": 51_100,
        "max_position_embeddings": 514,
        "hidden_size": 768,
        "num_attention_heads": 12,
        "num_hidden_layers": 6,
        "type_vocab_size": 1,
    }
    assert stated.items() <= model.config.to_dict().items()
    before = trainer.loss(VALUES[:2])
    for _ in range(2):
        trainer.train_epoch(VALUES[:2], 2)
    assert trainer.loss(VALUES[:2]) < before - 0.2


def test_the_learning_rate_warms_up_and_halves_whatever_the_number_of_epochs():
    assert SMALL.lr(0, 100) == pytest.approx(SMALL.learning_rate / SMALL.warm_up)
    for settings in (SMALL, replace(SMALL, epochs=3)):
        assert settings.lr(100 * SMALL.half_life, 100) == pytest.approx(SMALL.learning_rate / 2)


def test_logits_at_masked_positions_are_those_of_the_whole_model(text):
    network = EpochTrainer(text, TINY, 0, CPU).network.eval()
    wanted = np.eye(2, 9, k=1, dtype=bool)
    ids = text.encode(np.where(wanted, np.nan, VALUES[:2]))
    with torch.no_grad():
        network.masked_lm.lm_head.bias.normal_()
        everywhere = network.masked_lm(torch.tensor(ids), attention_mask=torch.ones(ids.shape)).logits
        torch.testing.assert_close(network.token_logits(ids, ids == 103), everywhere[ids == 103])
        by_column = network.cell_logits(VALUES[:2], wanted)
    assert [len(logits) for logits in by_column] == wanted.sum(axis=0).tolist()
    torch.testing.assert_close(by_column[2][0], everywhere[1, text.slots[2], text.candidate_ids[2]])


def test_each_batch_masks_15_percent_of_tokens_afresh(text, monkeypatch):
    trainer = EpochTrainer(text, replace(TINY, objective="tokens", mask_share=0.15, batch=8), 0, CPU)
    masks, states = [], trainer.network._states
    monkeypatch.setattr(trainer.network, "_states", lambda ids: masks.append(ids == 103) or states(ids))
    for _ in range(2):
        trainer.train_epoch(VALUES, 16)
    assert len({mask.tobytes() for mask in masks}) == 4
    assert np.vstack(masks)[:, 1:-1].mean() == pytest.approx(0.15, abs=0.025)
    assert not np.vstack(masks)[:, [0, -1]].any()


@pytest.mark.parametrize(("objective", "words"), [("tokens", 62), ("cells", 9)])
def test_a_real_blank_has_no_loss(text, objective, words):
    network = EpochTrainer(text, replace(TINY, objective=objective, mask_share=1), 0, CPU).network
    row = np.where(np.arange(9) < 4, np.nan, VALUES[:1])
    assert len(masked_losses(network, row, np.random.default_rng(0))) == words - 4


@pytest.mark.parametrize("objective", OBJECTIVES)
def test_training_works_under_bfloat16(text, objective, monkeypatch):
    in_bfloat16 = torch.autocast("cpu", torch.bfloat16)
    monkeypatch.setattr("treb.engines.paper.network.mixed_precision", lambda device, enabled: in_bfloat16)
    trainer = EpochTrainer(text, replace(TINY, objective=objective, smooth_numbers=False, warm_up=1), 0, CPU)
    dtypes = set()
    trainer.network.masked_lm.lm_head.dense.register_forward_hook(lambda _, __, out: dtypes.add(out.dtype))
    before = trainer.loss(VALUES[:1])
    for _ in range(5):
        trainer.train_epoch(VALUES[:1], 1)
    assert trainer.loss(VALUES[:1]) < before
    assert dtypes == {torch.bfloat16}
