"""Where a computation runs: on which device, and in which of the processes that `torchrun` started."""

import os
import re
from collections.abc import Iterable
from typing import TYPE_CHECKING, TypeVar

from heptad.shared.errors import InputError

if TYPE_CHECKING:
    import torch

T = TypeVar("T")


def is_main() -> bool:
    """Whether this process is rank 0, the one that prints and writes. A process on its own is."""
    return int(os.environ.get("RANK", "0")) == 0


def choose_device(name: str) -> "torch.device":
    """Return the device for auto, cpu, cuda, cuda:N or mps. Under `torchrun`, cuda is this process's own GPU."""
    import torch

    wanted = name.strip().lower()
    if not re.fullmatch(r"auto|cpu|mps|cuda(:[0-9]{1,4})?", wanted):
        raise InputError(f"device {name!r} is not known; choose auto, cpu, cuda, cuda:N or mps")
    if wanted == "auto":
        wanted = "cuda" if torch.cuda.is_available() else "cpu"
    if wanted == "mps" and not torch.backends.mps.is_available():
        raise InputError("device mps is not available here; pass --device cpu")
    if not wanted.startswith("cuda"):
        return torch.device(wanted)
    index = int(wanted.partition(":")[2] or os.environ.get("LOCAL_RANK", "0"))
    count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    if index >= count:
        raise InputError(
            f"device cuda:{index} is not available here, where torch finds {count} GPUs; pass --device cpu"
        )
    return torch.device("cuda", index)


class Processes:
    """The processes that train one model together. All of them must make the same calls in the same order."""

    def __init__(self, device: "torch.device") -> None:
        self.device = device
        self.rank, self.count = 0, 1
        if int(os.environ.get("WORLD_SIZE", "1")) == 1:
            return
        if device.type == "mps":
            raise InputError("device mps cannot be shared by several processes; pass --device cpu")
        # Accelerate is slow to import, and its state is global to the process, so a lone process leaves it alone.
        from accelerate import PartialState

        state = PartialState(cpu=device.type == "cpu")
        self.rank, self.count = state.process_index, state.num_processes
        if state.device.type != device.type or (device.type == "cuda" and state.device != device):
            raise InputError(f"process {self.rank} was given {state.device}, and cannot train on {device}")

    def share(self, size: int) -> tuple[slice, float]:
        """Return this process's part of a batch and its weight. Left without any, it repeats a sample at no weight."""
        start, stop = (-(-size * rank // self.count) for rank in (self.rank, self.rank + 1))
        return (slice(start, stop), (stop - start) / size) if stop > start else (slice(0, 1), 0.0)

    def mean(self, tensors: Iterable["torch.Tensor"], weight: float) -> None:
        """Replace each tensor by its sum over the processes, each times its weight, in one exchange per dtype."""
        if self.count == 1:
            return
        import torch

        groups: dict[torch.dtype, list[torch.Tensor]] = {}
        for tensor in tensors:
            if not (tensor.is_floating_point() or tensor.is_complex()):
                raise TypeError(f"a tensor of {tensor.dtype} cannot hold a mean")
            groups.setdefault(tensor.dtype, []).append(tensor.detach())
        for group in groups.values():
            flat = torch.cat([tensor.reshape(-1).to(self.device) for tensor in group])
            torch.distributed.all_reduce(flat.mul_(weight) if weight else flat.zero_())
            for tensor, part in zip(group, torch.split(flat, [tensor.numel() for tensor in group]), strict=True):
                tensor.copy_(part.view(tensor.shape))

    def add(self, *values: float) -> list[float]:
        """Return each number's sum over the processes."""
        if self.count == 1:
            return list(values)
        import torch

        packed = torch.tensor(values, dtype=torch.float64, device=self.device)
        torch.distributed.all_reduce(packed)
        return packed.tolist()

    def from_main(self, value: T) -> T:
        """Return rank 0's value on every process."""
        if self.count == 1:
            return value
        from accelerate.utils import broadcast_object_list

        box = [value]
        broadcast_object_list(box)
        return box[0]
