"""AdamW with a warm-up and a linear decay, and SOAP, which runs it in each weight matrix's own best axes."""

from collections.abc import Iterable

import torch
from torch import Tensor
from torch.optim.adamw import adamw

WARM_UP_STEPS = 20
DECAYING_SHARE = 0.7

LONGEST_ROTATED = 512  # of a matrix's sides: finding a longer one's axes would cost more than it saves
FIRST_ROTATIONS, STEPS_PER_ROTATION = (0, 3, 8), 20
STEPS_PER_SCATTER, FORGETTING = 2, 0.1


class Optimizer:
    """Calls the functional AdamW: torch.optim's class imports the compiler, which outlasts a small fit."""

    def __init__(
        self, parameters: Iterable[Tensor], lr: float, steps: int, weight_decay: float = 0.0
    ) -> None:
        self.parameters = list(parameters)
        self.lr, self.steps, self.weight_decay, self.done = lr, steps, weight_decay, 0
        self.means = [torch.zeros_like(p) for p in self.parameters]
        self.squares = [torch.zeros_like(p) for p in self.parameters]
        self.counts = [torch.zeros((), dtype=torch.float32, device=p.device) for p in self.parameters]

    def step(self, loss: Tensor) -> None:
        self.follow(torch.autograd.grad(loss, self.parameters, materialize_grads=True))

    def follow(self, gradients: Iterable[Tensor]) -> None:
        warm_up = min(WARM_UP_STEPS, self.steps / 10)
        pace = min((self.done + 1) / warm_up, 1, (1 - self.done / self.steps) / DECAYING_SHARE)
        self.done += 1
        with torch.no_grad():
            adamw(
                self.parameters,
                [gradient.contiguous() for gradient in gradients],
                self.means,
                self.squares,
                [],
                self.counts,
                fused=True,
                amsgrad=False,
                beta1=0.9,
                beta2=0.99,
                lr=self.lr * pace,
                weight_decay=self.weight_decay,
                eps=1e-8,
                maximize=False,
            )


class Rotation:
    """For weights (..., a, b), the principal axes of their gradients, on each side that is short enough."""

    def __init__(self, weight: Tensor) -> None:
        is_bias = min(weight.shape[-2:]) == 1
        self.sides = [] if is_bias else [side for side in (-2, -1) if weight.shape[side] <= LONGEST_ROTATED]
        self.scatters: dict[int, Tensor] = {}
        self.axes: dict[int, Tensor] = {}

    def observe(self, gradient: Tensor) -> None:
        for side in self.sides:
            scatter = gradient @ gradient.mT if side == -2 else gradient.mT @ gradient
            self.scatters[side] = self.scatters.get(side, scatter).lerp(scatter, FORGETTING)

    def update(self) -> None:
        self.axes = {
            side: torch.linalg.eigh(each.double())[1].to(each) for side, each in self.scatters.items()
        }

    def __call__(self, x: Tensor, back: bool = False) -> Tensor:
        for side, axes in self.axes.items():
            axes = axes.mT if back else axes
            x = axes.mT @ x if side == -2 else x @ axes
        return x


class Soap(Optimizer):
    """Correlated inputs slow AdamW down. Its `parameters` here are rotated copies, whose inputs are not."""

    def __init__(self, weights: Iterable[Tensor], lr: float, steps: int, weight_decay: float = 0.0) -> None:
        self.weights = list(weights)
        self.rotations = [Rotation(weight) for weight in self.weights]
        super().__init__((weight.detach().clone() for weight in self.weights), lr, steps, weight_decay)

    def step(self, loss: Tensor) -> None:
        gradients = torch.autograd.grad(loss, self.weights, materialize_grads=True)
        with torch.no_grad():
            parts = zip(self.rotations, gradients, self.weights, self.parameters, self.means, strict=True)
            for rotation, gradient, weight, rotated, mean in parts:
                if self.done % STEPS_PER_SCATTER == 0:
                    rotation.observe(gradient)
                if self.done in FIRST_ROTATIONS or self.done % STEPS_PER_ROTATION == 0:
                    momentum = rotation(mean, back=True)
                    rotation.update()
                    mean.copy_(rotation(momentum))
                    rotated.copy_(rotation(weight))
            self.follow([rotation(each) for rotation, each in zip(self.rotations, gradients, strict=True)])
            for rotation, weight, rotated in zip(self.rotations, self.weights, self.parameters, strict=True):
                weight.copy_(rotation(rotated, back=True))
