"""PyTorch's process-wide state: the device, the precision, the random generators and denormals.

Another thread may be using the global generator, and the caller may have changed the default dtype, so the
engines rely on neither.
"""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from treb.errors import TrebError


def pick_device(name: str) -> torch.device:
    """Return the device that a setting names, or raise an error if PyTorch cannot use it."""
    if name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() and _runs_on("cuda") else "cpu")
    kind, colon, number = name.partition(":")
    if name != "cpu" and (kind != "cuda" or (colon and not number.isdecimal())):
        raise TrebError(f"device must be auto, cpu, cuda or cuda:N, not {name!r}.")
    if kind == "cuda" and int(number or 0) >= torch.cuda.device_count():
        raise TrebError(f"PyTorch finds no device {name!r} here. Use cpu or auto.")
    if kind == "cuda" and not _runs_on(name):
        raise TrebError(f"The installed PyTorch cannot run on the device {name!r}. Use cpu or auto.")
    return torch.device(name)


@cache
def _runs_on(gpu: str) -> bool:
    """Try one operation, since PyTorch calls a GPU available even if it has no kernels for it."""
    try:
        with warnings.catch_warnings(action="ignore"):  # it warns at length of such a GPU
            return torch.ones(1, device=gpu).add(1).item() == 2
    except RuntimeError:
        return False


def mixed_precision(device: torch.device, enabled: bool) -> torch.autocast:
    """Use bfloat16 for matrix products, but only where the hardware has it, since emulation is slow."""
    return torch.autocast(device.type, torch.bfloat16, enabled=enabled and has_bfloat16(device))


def has_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    features = torch.cpu.get_capabilities()
    return bool(features.get("avx512_bf16") or features.get("amx_bf16"))


def seeded_generator(seed: int, device: torch.device | str = "cpu") -> torch.Generator:
    return torch.Generator(device).manual_seed(seed)


def rand_like(tensor: Tensor, generator: torch.Generator) -> Tensor:
    return torch.empty_like(tensor, dtype=torch.float32).uniform_(generator=generator)


class SeededLayers(TorchFunctionMode):
    """Within it, new layers are float32, and their initial weights and dropout come from `generator`.

    The layers of `torch.nn` and `transformers` take no generator. A mode affects only its own thread.
    """

    def __init__(self, generator: torch.Generator) -> None:
        self._generator = generator
        # Weights are initialised on the CPU, whatever the device.
        on_cpu = generator.device.type == "cpu"
        self._cpu_generator = generator if on_cpu else seeded_generator(generator.initial_seed())

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(func, "__name__", "")
        kwargs = dict(kwargs or {})
        if name in ("empty", "zeros", "randn") and kwargs.get("dtype") is None:
            kwargs["dtype"] = torch.float32
        if name in ("randn", "normal_", "uniform_", "kaiming_uniform_"):
            kwargs["generator"] = self._cpu_generator
        if name == "dropout" and kwargs["training"]:
            kept = 1 - kwargs["p"]
            return args[0] * torch.empty_like(args[0]).bernoulli_(kept, generator=self._generator).div_(kept)
        return func(*args, **kwargs)


@contextmanager
def flush_denormals() -> Iterator[None]:
    """Flush denormal numbers to zero, since sharp attention makes many, and a CPU is slow on them."""
    # PyTorch has no getter for this setting, so see whether a denormal survives.
    was_flushing = (torch.tensor(1e-30, dtype=torch.float32) * 1e-10).item() == 0
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(was_flushing)
