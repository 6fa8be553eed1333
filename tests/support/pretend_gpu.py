"""A second device that computes on the CPU, but keeps CUDA's rules about where tensors lie.

Its tensors claim to be on torch's `meta` device. Mixing one with a CPU tensor, or handing one to
NumPy, fails as it does on a GPU.
"""

import sys
from contextlib import contextmanager

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from harness.training import hardware
from harness.training.backbones import forget_backbones

DEVICE, CPU, aten = torch.device("meta"), torch.device("cpu"), torch.ops.aten
INDEXING = aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_


@contextmanager
def pretend_gpu():
    """In this block, the harness computes on the device."""
    forget_backbones()
    with pytest.MonkeyPatch.context() as patch, _Mode():
        patch.setattr(hardware, "device", lambda: DEVICE)
        patch.setattr(hardware, "on_gpu", lambda: False)  # it has no driver to ask
        patch.setattr(hardware, "has_bf16", lambda: False)
        patch.setattr(
            sys.modules["torch.optim.adam"], "_device_dtype_check_for_fused", lambda *_, **__: None
        )
        yield
    forget_backbones()


class DeviceTensor(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, held):
        layout = {"strides": held.stride(), "storage_offset": held.storage_offset()}
        with torch.inference_mode(held.is_inference()):
            tensor = cls._make_wrapper_subclass(
                cls, held.shape, dtype=held.dtype, device=DEVICE, **layout
            )
        tensor.held = held
        return tensor

    def tolist(self):
        return self.held.tolist()

    # torch would make tensors of these lists on `meta` itself, without their values.
    def new_tensor(self, values):
        return DeviceTensor(self.held.new_tensor(values))

    def __getitem__(self, index):
        parts = index if isinstance(index, tuple) else (index,)
        return super().__getitem__(tuple(torch.tensor(p) if type(p) is list else p for p in parts))

    @classmethod
    def __torch_dispatch__(cls, function, types, args=(), kwargs=None):
        return compute(function, args, kwargs or {})


class _Mode(TorchDispatchMode):
    """Needed to make tensors on the device, and to move them there."""

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        return compute(function, args, kwargs or {})


def compute(function, args, kwargs):
    given = tree_leaves((args, kwargs))
    there = any(isinstance(one, DeviceTensor) for one in given)
    target = next((one for one in given if isinstance(one, torch.device)), None)
    if not there and target != DEVICE:
        return function(*args, **kwargs)
    assert not any(type(one) is torch.Tensor and one.is_meta for one in given), "values were lost"
    # CUDA takes the CPU's scalars and indices, and copies between the two.
    operands = tree_leaves((args[0], args[2:])) if function.overloadpacket in INDEXING else given
    here = any(type(one) in (torch.Tensor, torch.nn.Parameter) and one.ndim for one in operands)
    if there and here and function.overloadpacket != aten.copy_:
        raise RuntimeError(f"{function} got tensors on two devices.")
    own_args, own_kwargs = tree_map_only(
        (DeviceTensor, torch.device), lambda one: getattr(one, "held", CPU), (args, kwargs)
    )
    result = function(*own_args, **own_kwargs)
    if target == CPU:
        return result.clone()
    if function.overloadpacket.__name__.endswith("_") and function._schema.returns:  # in place
        return args[0]
    return tree_map_only(torch.Tensor, DeviceTensor, result)
