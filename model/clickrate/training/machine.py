"""The hardware of a run: device, threads, precision, and the other processes under torchrun."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from datetime import timedelta
from importlib import import_module

import torch
import torch.distributed as dist
from torch import Tensor, nn

from clickrate.errors import OptionError
from clickrate.hardware import allowed_cpus, why_torch_has_no_gpu
from clickrate.options import Options
from clickrate.training.memory import naming_lack_of_memory


@dataclass(frozen=True)
class Machine:
    device: torch.device
    rank: int = 0
    processes: int = 1

    @property
    def has_bfloat16(self) -> bool:
        if self.device.type == "cuda":
            return bool(torch.cuda.is_bf16_supported(including_emulation=False))
        capabilities = torch.cpu.get_capabilities()
        return bool(capabilities.get("avx512_bf16") or capabilities.get("amx_bf16"))

    def share(self, rows: int) -> slice:
        return slice(self.rank * rows // self.processes, (self.rank + 1) * rows // self.processes)

    def synchronised(self, model: nn.Module) -> nn.Module:
        return nn.parallel.DistributedDataParallel(model) if self.processes > 1 else model

    def from_all(self, own: Tensor) -> Tensor:
        """Every process's tensor, end to end, on the CPU. They may differ in length."""
        if self.processes == 1:
            return own.cpu()
        lengths = torch.zeros(self.processes, dtype=torch.long, device=self.device)
        lengths[self.rank] = len(own)
        dist.all_reduce(lengths)
        padded = own.new_zeros((int(lengths.max()), *own.shape[1:]), device=self.device)
        padded[: len(own)] = own
        parts = [torch.empty_like(padded) for _ in range(self.processes)]
        dist.all_gather(parts, padded)
        return torch.cat([part[:length] for part, length in zip(parts, lengths.tolist(), strict=True)]).cpu()

    def agreed(self, value: float) -> list[float]:
        """Every process's value, in rank order."""
        return self.from_all(torch.tensor([value], dtype=torch.float64)).tolist()


@contextmanager
def torch_threads(count: int | None) -> Iterator[None]:
    """torch's own default ignores cgroup quotas, and its spare threads spin."""
    before = torch.get_num_threads()
    torch.set_num_threads(count or max(allowed_cpus() // int(os.environ.get("LOCAL_WORLD_SIZE", 1)), 1))
    try:
        yield
    finally:
        torch.set_num_threads(before)


@contextmanager
def training_machine(options: Options) -> Iterator[Machine]:
    """Puts back what it changes in torch: PNNClassifier runs inside other people's programs."""
    own, local = int(os.environ.get("LOCAL_RANK", 0)), int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    gpus = torch.cuda.device_count() if options.device != "cpu" else 0
    lack = "the CPU was asked for" if options.device == "cpu" else why_torch_has_no_gpu(torch, own % max(gpus, 1))
    if options.device == "cuda" and lack:
        raise OptionError(f"--device cuda: {lack}")
    on_gpu = not lack
    if on_gpu and local > gpus:
        raise OptionError(
            f"{local} processes need a GPU each, and this machine has {gpus}; start fewer, or pass --device cpu"
        )
    device = torch.device("cuda", own) if on_gpu else torch.device("cpu")
    processes = int(os.environ.get("WORLD_SIZE", 1)) if "RANK" in os.environ else 1
    with ExitStack() as restore:
        restore.enter_context(naming_lack_of_memory())
        restore.enter_context(torch_threads(options.threads))
        restore.callback(torch.set_flush_denormal, False)
        torch.set_flush_denormal(True)  # decayed weights become denormal, and those are many times slower
        restore.enter_context(torch.random.fork_rng(range(gpus) if on_gpu else []))  # torch.manual_seed seeds them all
        if on_gpu:
            restore.enter_context(torch.cuda.device(device))
        if processes > 1:
            # Imported any later, it keeps the group in a default argument, and gloo's threads may abort the exit.
            import_module("torch.distributed.nn")
            # Each process parses the whole log before its first collective call.
            dist.init_process_group("nccl" if on_gpu else "gloo", timeout=timedelta(hours=2))
            restore.callback(dist.destroy_process_group)
        yield Machine(device, dist.get_rank() if processes > 1 else 0, processes)
