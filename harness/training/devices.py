"""Choosing the device to compute on, and recognising its errors."""

import os
import platform
import re

import torch

from harness.errors import FatalError

VARIABLE = "HARNESS_DEVICE"


def choose_device() -> torch.device:
    """The device that `HARNESS_DEVICE` names, or else the fastest available one."""
    found = {
        "cuda": torch.cuda.is_available(),
        "mps": torch.backends.mps.is_available() and platform.machine() == "arm64",
        "cpu": True,
    }
    usable = [name for name, present in found.items() if present]
    name = os.environ.get(VARIABLE) or usable[0]
    if name not in usable:
        raise FatalError(f"{VARIABLE} is {name!r}, but torch can use only: {', '.join(usable)}.")
    if name == "cuda":
        require_kernels(0)
    return torch.device(name)


def require_kernels(index: int) -> None:
    """Raise if torch was built without kernels for this GPU. It reports it as available anyway."""
    built = re.findall(r"(sm|compute)_(\d+)(\d)", " ".join(torch.cuda.get_arch_list()))
    if not torch.version.cuda or not built:  # ROCm names its cards in another way
        return
    card = torch.cuda.get_device_capability(index)
    # Binary code (sm) runs within its major version. PTX (compute) runs on every later card.
    for form, major, minor in built:
        if (int(major), int(minor)) <= card and (form == "compute" or int(major) == card[0]):
            return
    older = all(card < (int(major), int(minor)) for _, major, minor in built)
    remedy = (
        "a build for CUDA 12.6 or earlier, as with `pip install torch==2.7.0 torchvision==0.22.0`"
        if older and card >= (5, 0)
        else "a build that lists it"
    )
    raise FatalError(
        f"torch {torch.__version__} has no kernels for GPU {index}, "
        f"{torch.cuda.get_device_name(index)} (sm_{card[0]}{card[1]}). It was built for "
        f"{', '.join(torch.cuda.get_arch_list())}. Install {remedy}. Or choose other GPUs with "
        f"CUDA_VISIBLE_DEVICES, or set {VARIABLE}=cpu."
    )


def is_out_of_memory(error: BaseException) -> bool:
    """Whether the GPU ran out of memory. MPS reports that as a plain RuntimeError."""
    return isinstance(error, torch.OutOfMemoryError) or "MPS backend out of memory" in str(error)


def is_unrecoverable(error: BaseException) -> bool:
    """Whether this is a CUDA error, after which the process can't use its GPU.

    Older versions of torch have no class for such errors.
    """
    kind = getattr(torch, "AcceleratorError", ())
    return isinstance(error, kind) or str(error).startswith(("CUDA error", "HIP error"))
