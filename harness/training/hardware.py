"""The fastest safe way to compute on this machine."""

import ctypes
import gc
import platform
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache

import cv2
import torch
from threadpoolctl import threadpool_limits
from torch import Tensor

from harness import allocation
from harness.interfaces.backbone import BackboneNetwork, Features
from harness.training.devices import choose_device, require_kernels


@cache
def device() -> torch.device:
    return choose_device()


def on_gpu() -> bool:
    return device().type != "cpu"


def on_cuda() -> bool:
    """Whether the device is a CUDA GPU. Unlike Apple's GPU, it has memory of its own."""
    return device().type == "cuda"


def gpus() -> int:
    """The number of GPUs that the workers may use."""
    if not on_cuda():
        return int(on_gpu())
    for index in range(count := torch.cuda.device_count()):
        require_kernels(index)
    return count


@cache
def has_bf16() -> bool:
    """Whether bf16 is native. Where it is emulated, it is slower than fp32."""
    if on_gpu():
        return on_cuda() and bool(torch.cuda.is_bf16_supported(including_emulation=False))
    if not hasattr(torch.cpu, "get_capabilities"):  # an older torch
        return torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported()
    flags = torch.cpu.get_capabilities()
    return any(flags.get(flag) for flag in ("avx512_bf16", "amx_bf16"))


def uses_fp16() -> bool:
    return on_cuda() and not has_bf16()


def describe() -> str:
    name = "Apple GPU" if on_gpu() else f"{threads()} CPU threads"
    precision = "fp16" if uses_fp16() else "bf16" if has_bf16() else "fp32"
    return f"{torch.cuda.get_device_name() if on_cuda() else name}, {precision}"


def autocast() -> AbstractContextManager[object]:
    """Autocast to bf16 where it is native. It has fp32's range, so it needs no overflow check."""
    return torch.autocast(device().type, torch.bfloat16) if has_bf16() else nullcontext()


def fp16() -> torch.autocast:
    """Autocast to fp16. Values overflow above 65504, so the caller must check its results."""
    return torch.autocast(device().type, torch.float16)


@torch.inference_mode()
def extract_features(network: BackboneNetwork, pixels: Tensor) -> Features:
    """A frozen backbone's features, in the fastest precision that they don't overflow."""
    if uses_fp16():
        with fp16():
            found = Features(*network(as_images(pixels)))
        if all(values.isfinite().all() for values in found):
            return found
    with autocast():
        return Features(*network(as_images(pixels)))


def fused_attention() -> bool:
    """Whether to use torch's fused attention. On a CPU in bf16, plain matrix products beat it."""
    return on_gpu() or not has_bf16()


def threads() -> int:
    return torch.get_num_threads()


def use_threads(count: int) -> None:
    torch.set_num_threads(count)
    cv2.setNumThreads(count)


def keep_to_allocation() -> None:
    """Limit threads to the allocated CPUs. By default, libraries use all of the machine's cores."""
    if threads() > (granted := allocation.cpus()):
        use_threads(granted)
        threadpool_limits(granted)


def share_gpu(share: float) -> None:
    """Limit this process to that fraction of the GPU's memory, to leave room for other trials."""
    if on_gpu() and 0 < share < 1:
        backend = torch.get_device_module(device())
        backend.set_per_process_memory_fraction(0.9 * share)  # each process has a context too


@cache
def keep_freed_memory() -> None:
    """Make glibc keep freed memory for reuse. Otherwise page faults slow each step by a tenth."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3  # from malloc.h
        ctypes.CDLL(None).mallopt(mmap_threshold, 2**25)  # the most that it takes
        ctypes.CDLL(None).mallopt(trim_threshold, 2**30)


def trim_memory() -> None:
    """Hand what glibc has kept back to the system."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def release_memory() -> None:
    gc.collect()
    if on_gpu():
        torch.get_device_module(device()).empty_cache()
    trim_memory()


def inference_batch(image_size: int) -> int:
    return max(2, min(128, 128 * 224**2 // image_size**2)) if on_cuda() else 8


def micro_batch(batch_size: int, image_size: int, backbones: int) -> int:
    """The micro-batch that splits a batch evenly and fits in about 8 GB, or half of our memory.

    On CUDA it is the whole batch: running out of memory can be caught there, and it is then halved.
    """
    if on_cuda():
        return batch_size
    gigabytes = min(8, allocation.gigabytes() / 2)
    most = max(1, int(4 * gigabytes * 224**2 / (image_size**2 * backbones)))
    passes = -(-batch_size // most)
    return -(-batch_size // passes)


def memory_format() -> torch.memory_format:
    """Channels last is faster, but on MPS batch normalisation's backward pass fails in it."""
    return torch.contiguous_format if device().type == "mps" else torch.channels_last


def to_device(tensor: Tensor) -> Tensor:
    """Copy to the device. A copy to MPS must block, or it may read memory that has been freed."""
    return tensor.to(device(), non_blocking=on_cuda())


def as_images(pixels: Tensor) -> Tensor:
    """From uint8 [batch, height, width, 3] to 0..1 [batch, 3, height, width]."""
    images = to_device(pixels).permute(0, 3, 1, 2).contiguous(memory_format=memory_format())
    return images.float().div_(255)


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed torch for this block, and leave the caller's random state as it was."""
    with torch.random.fork_rng([0] if on_gpu() else [], device_type=device().type):
        torch.manual_seed(seed)
        yield
