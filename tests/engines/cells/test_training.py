import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from tests.engines.cells.support import mixed_values, vocabulary_of
from treb.engines import runtime
from treb.engines.cells.config import SCORE_WEIGHT, Schedule, Shape
from treb.engines.cells.masking import Masking
from treb.engines.cells.network import Network
from treb.engines.cells.training import AdamW, Loss, NetworkTrainer, Soap, training_batches
from treb.engines.missingness import CoMissingness
from treb.engines.protocol import Training

VALUES = mixed_values(300)
VOCABULARY = vocabulary_of(VALUES, labels=[3], dtype=torch.float32)
CELLS = VOCABULARY.tokenize(VALUES)
ALL = torch.arange(4)


def batches(known=None, predicted=(True,) * 4):
    known = CELLS.visible.expand(2, -1, -1) if known is None else known
    return training_batches(
        CELLS,
        known,
        Masking(torch.tensor(predicted), torch.zeros(4, 4), 0.4, runtime.seeded_generator(0)),
        32,
    )


class Operations(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.seen = []

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        self.seen.append((operation, result := operation(*args, **kwargs or {})))
        return result


def operations_of_a_step(shape):
    trainer, batch = (
        NetworkTrainer(
            Network(VOCABULARY, shape, ALL), Schedule(2, 32, dropout=0.1), runtime.seeded_generator(0)
        ),
        next(batches()),
    )
    with Operations() as operations:
        trainer.step(batch)
        trainer.step(batch)
    return operations.seen


def test_a_scored_cell_is_hidden_and_is_one_that_the_member_may_learn_from():
    known = torch.stack([CELLS.visible, CELLS.visible & (torch.arange(4) != 1)])
    batch = next(batches(known, predicted=(False, True, True, True)))
    scored = batch.weight > 0
    assert scored.any(2).tolist() == [[True, True, True], [False, True, True]]
    assert not batch.cells.visible[..., 1:].flatten()[batch.index[scored]].any()
    assert not batch.cells.visible[1, :, 1].any()
    assert torch.equal(batch.cells.bin[..., 1:].flatten()[batch.index[scored]], batch.truth[scored])


def test_the_written_gradient_equals_autograds():
    batch, loss = next(batches()), Loss(VOCABULARY, ALL)
    logits = (
        torch.randn(*batch.truth.shape, VOCABULARY.max_bins) + VOCABULARY.log_prior[:, None]
    ).requires_grad_()
    away = torch.arange(VOCABULARY.max_bins) - batch.truth[..., None]
    labels = torch.where(VOCABULARY.is_continuous[:, None, None], (-((away / 0.7) ** 2) / 2).exp(), away == 0)
    labels = torch.nn.functional.normalize(labels * VOCABULARY.is_bin[:, None], p=1, dim=3)
    cross_entropy = -((labels * logits.log_softmax(3)).sum(3) * batch.weight).sum()
    (cross_entropy + SCORE_WEIGHT * loss.score(logits, batch)).backward()
    assert torch.allclose(loss.gradient(logits, batch), logits.grad, atol=1e-5)


def test_a_step_reads_nothing_back_from_the_device():
    """On a GPU each such read would stall the queue of work."""
    waiting = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
    seen = {operation for operation, _ in operations_of_a_step(Shape(2, row_width=16))}
    assert {each for each in seen if waiting & {*each.tags}} <= {torch.ops.aten.index.Tensor}  # by integers
    assert any("scaled_dot_product_flash" in str(each) for each in seen)


@pytest.mark.parametrize("features", [{}, {"avx512_bf16": True}, {"amx_bf16": True}])
def test_bfloat16_is_used_only_where_the_cpu_has_it(monkeypatch, features):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: features)
    types = {getattr(result, "dtype", None) for _, result in operations_of_a_step(Shape(2, row_width=128))}
    assert (torch.bfloat16 in types) == bool(features) == runtime.has_bfloat16(torch.device("cpu"))


def test_a_cpu_attends_in_float32_even_if_it_has_bfloat16(monkeypatch):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": True})
    steps = operations_of_a_step(Shape(2, row_width=128))
    assert {result[0].dtype for each, result in steps if "scaled_dot_product" in str(each)} == {torch.float32}


def test_only_blanks_that_go_together_are_comissing():
    values = mixed_values(2000)
    assert np.array_equal(CoMissingness.estimate(Training(values, (), values)).probability, np.eye(4))
    values[:, 1] = values[:, 0]
    assert CoMissingness.estimate(Training(values, (), values)).probability[0].tolist() == [1, 1, 0, 0]


def test_columns_that_are_blank_together_in_a_few_rows_are_hidden_together():
    values = np.random.default_rng(0).normal(size=(200, 4))
    values[:3, :2] = values[[0, 50, 60], 2] = np.nan
    probability = CoMissingness.estimate(Training(values, (), values)).probability
    assert (probability[0, 1], probability[0, 2], probability[0, 3]) == (1, 0, 0)


def test_soap_solves_a_correlated_regression_far_sooner_than_adamw():
    generator = runtime.seeded_generator(0)
    x = torch.randn(200, 12, generator=generator).cumsum(1).cumsum(1) / 10
    y = x @ torch.randn(12, 3, generator=generator)

    def error_left(kind):
        weight = torch.zeros(1, 12, 3, requires_grad=True)
        optimizer = kind([weight], 0.1, 100)
        for _ in range(100):
            optimizer.step(loss := (x @ weight - y).square().mean())
        return loss.item()

    assert error_left(Soap) < error_left(AdamW) / 10


def test_hiding_outputs_in_turn_is_the_same_as_showing_rows_without_them():
    outputs = torch.tensor([0, 2, 3])
    network = Network(VOCABULARY, Shape(2, row_width=16), outputs)
    torch.nn.init.normal_(network.wave_head), torch.nn.init.normal_(network.free_head)
    turns = [slice(0, None, 2), slice(1, None, 2)]
    for turn, logits in zip(turns, network.masked_logits(CELLS[None], turns), strict=True):
        shown = CELLS.hide(torch.isin(ALL, outputs[turn]))
        assert torch.allclose(logits, network(shown[None])[:, turn], atol=1e-3)
