"""A second torch device, "standin", backed by CPU memory and as strict as CUDA about mixing devices.

Tests reach it through the fixtures `each_device`, `standin` and `count_work` of conftest.py, and
``pytest --device standin`` runs every test that takes a device on it.

It raises on mixed devices, `.numpy()`, CPU generators and integer matrix products. It does not model time, autocast,
pinned memory, streams, NCCL, or branches on `device.type == "cuda"`.
"""

import math
import sys
from collections import Counter
from contextlib import contextmanager, nullcontext
from functools import cache
from unittest import mock

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map
from torch.utils.backend_registration import _DummyBackendModule, _setup_privateuseone_for_python_backend

NAME, aten = "standin", torch.ops.aten
EVENTS, OPS = Counter(), Counter()  # (kind, inkml line); (op, dtypes, inkml line)
COPIES = {aten._to_copy, aten.copy_}
INDEXING = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}
WAITS = {
    aten._local_scalar_dense,
    aten.nonzero,
    aten._unique2,
    aten.unique_dim,
    aten.unique_consecutive,
    aten.bincount,
    aten.masked_select,
    aten.equal,
    aten._linalg_check_errors,
}


def site():
    frame = sys._getframe(1)
    while frame and "/inkml/" not in (name := frame.f_code.co_filename):
        frame = frame.f_back
    return f"{name.split('/inkml/')[-1]}:{frame.f_lineno}" if frame else "-"


def stored_bytes(tensor):
    """What reading or writing all of a tensor moves: a broadcast dimension costs nothing."""
    return tensor.element_size() * math.prod(n for n, step in zip(tensor.shape, tensor.stride(), strict=True) if step)


def note(kind):
    EVENTS[kind, site()] += 1


class OnDevice(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, host):
        with torch.inference_mode(host.is_inference()):
            self = torch.Tensor._make_wrapper_subclass(
                cls, host.shape, host.stride(), host.storage_offset(), dtype=host.dtype, device=f"{NAME}:0"
            )
        self.host = host
        return self

    @classmethod
    def __torch_dispatch__(cls, op, types, args=(), kwargs=None):
        return dispatch(op, args, kwargs or {})

    def tolist(self):
        note("wait")
        return self.host.tolist()

    def numpy(self, *, force=False):
        if force:
            return self.detach().cpu().numpy()
        raise TypeError(f"can't convert {self.device} device type tensor to numpy")

    def __repr__(self):
        return f"OnDevice({self.host!r})"

    def __format__(self, spec):
        return format(self.host, spec)


def dispatch(op, args, kwargs):
    leaves = tree_leaves((args, kwargs))
    there = [each for each in leaves if isinstance(each, OnDevice)]
    if not there and not any(isinstance(each, torch.device) and each.type == NAME for each in leaves):
        return op(*args, **kwargs)
    if torch._C._dispatch_has_kernel_for_dispatch_key(op.name(), "CompositeImplicitAutograd"):  # in inference mode
        with Mode():
            return op._op_dk(torch._C.DispatchKey.CompositeImplicitAutograd, *args, **kwargs)
    name, target = op.overloadpacket, kwargs.get("device")
    here = [each for each in leaves if isinstance(each, torch.Tensor) and not isinstance(each, OnDevice)]
    stays = target is None or target.type == NAME
    if name in COPIES:
        stays = isinstance(args[0], OnDevice) if name is aten.copy_ else stays
        if not stays or any(each.ndim or name is aten._to_copy for each in here):
            note("upload" if stays else "wait")
    elif name in INDEXING:
        if not isinstance(args[0], OnDevice):
            raise RuntimeError(f"{op}: indices should be on the cpu or on the indexed tensor's device")
        if len(args) > 2 and not isinstance(args[2], OnDevice) and args[2].ndim:
            raise RuntimeError(f"{op}: expected all tensors to be on the same device")
        for index in (each for each in args[1] if each is not None):
            if not isinstance(index, OnDevice):
                note("upload")
            elif index.dtype == torch.bool and (len(args) == 2 or args[2].numel() > 1):
                note("wait")
    elif any(each.ndim for each in here) or (here and op._schema.is_mutable and here[0] is args[0]):
        raise RuntimeError(f"{op}: expected all tensors to be on the same device")
    if any(isinstance(each, torch.Generator) for each in leaves):
        raise RuntimeError(f"{op}: expected a {NAME} generator, but found cpu")
    if name in (aten.mm, aten.bmm, aten.addmm, aten.baddbmm, aten.mv, aten.dot) and not there[0].is_floating_point():
        raise RuntimeError(f"{op}: not implemented on CUDA for {there[0].dtype}")
    if name in WAITS:
        note("wait")

    def down(each):
        if isinstance(each, torch.device):
            return torch.device("cpu")
        return each.host if isinstance(each, OnDevice) else each

    result = op(*tree_map(down, args), **tree_map(down, kwargs))
    tensors = there + [each for each in tree_leaves(result) if isinstance(each, torch.Tensor) and stays]
    if not op.is_view:
        note("op")
        EVENTS["bytes", site()] += sum(map(stored_bytes, tensors))
    OPS[op, frozenset(each.dtype for each in tensors), site()] += 1
    inputs = {id(each.host): each for each in there} if op._schema.is_mutable else {}

    def up(each):
        if not isinstance(each, torch.Tensor) or not stays:
            return each
        if (same := inputs.get(id(each))) is None:
            return OnDevice(each)
        if same.shape != each.shape:  # squeeze_, or a resized out=
            same.data = OnDevice(each)
        return same

    return tree_map(up, result)


class Mode(TorchDispatchMode):
    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        return dispatch(op, args, kwargs or {})


class Backend(_DummyBackendModule):
    """Torch cannot forget a back end, so between tests this one says that it has no device."""

    users = 0

    def is_available(self):
        return self.users > 0

    def device_count(self):
        return int(self.is_available())

    def get_amp_supported_dtype(self):
        return [torch.float16, torch.bfloat16]

    def get_rng_state(self, device=None):
        return torch.zeros(1, dtype=torch.uint8)

    def set_rng_state(self, state, device=None):
        pass


LIBRARY, FALLBACKS = torch.library.Library("aten", "IMPL"), torch.library.Library("_", "IMPL")


def _copy_from(source, target, non_blocking=False):
    note("upload")
    with torch.inference_mode(target.host.is_inference()):
        target.host.copy_(source)
    return target


@cache
def _register():
    _setup_privateuseone_for_python_backend(NAME, Backend())
    # torch.tensor(..., device=) and list indices switch Python dispatch off, and arrive here.
    LIBRARY.impl(
        "empty_strided",
        lambda size, stride, dtype=None, **_: OnDevice(torch.empty_strided(size, stride, dtype=dtype)),
        "PrivateUse1",
    )
    LIBRARY.impl(
        "empty.memory_format", lambda size, dtype=None, **_: OnDevice(torch.empty(size, dtype=dtype)), "PrivateUse1"
    )
    LIBRARY.impl("_copy_from", _copy_from, "PrivateUse1")
    LIBRARY.impl("convolution_overrideable", lambda *a: dispatch(aten.convolution.default, a, {}), "PrivateUse1")
    FALLBACKS.fallback(torch.library.fallthrough_kernel, "AutocastPrivateUse1")  # autocast casts nothing here


@contextmanager
def plugged_in():
    """The device exists inside this block, for this thread. `pl.Trainer(accelerator="standin")` works there too."""
    _register()
    Backend.users += 1
    try:
        with torch.autograd.set_multithreading_enabled(False), _for_lightning(), Mode():
            yield
    finally:
        Backend.users -= 1


def _for_lightning():
    pl = sys.modules.get("pytorch_lightning")
    if pl is None:  # importing it would cost tests of scans seconds
        return nullcontext()

    class Accelerator(pl.accelerators.CPUAccelerator):
        def setup_device(self, device):
            pass

    trainer = pl.Trainer.__init__

    def on_standin(self, **options):
        if options.get("accelerator") == NAME:
            options |= {
                "accelerator": "auto",
                "strategy": pl.strategies.SingleDeviceStrategy(f"{NAME}:0", Accelerator()),
            }
        trainer(self, **options)

    return mock.patch.object(pl.Trainer, "__init__", on_standin)


def summary(top=6):
    """Operations, waits, uploads and bytes since the last call, and the lines of inkml that waited most."""
    kinds = Counter()
    for (kind, _), count in EVENTS.items():
        kinds[kind] += count
    worst = Counter({where: n for (kind, where), n in EVENTS.items() if kind == "wait"}).most_common(top)
    EVENTS.clear()
    return dict(kinds), worst
