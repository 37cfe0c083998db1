"""Imitates one CUDA device on the CPU. Tensors have real values, and what CUDA refuses is refused.

That is: mixing devices, a generator of the other device, NumPy on a device's tensor, and a transfer during a capture.
A graph replays the torch calls of its capture on the same tensors, without the Python between them.
"""

from contextlib import ExitStack, contextmanager, nullcontext
from types import SimpleNamespace
from unittest import mock

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

CUDA = torch.device("cuda", 0)
TO_HOST = {"tolist", "item", "__int__", "__float__", "__bool__", "__index__", "equal", "nonzero", "unique"}
MAY_MIX = {"copy_", "__set__", "_has_compatible_shallow_copy_type", "__deepcopy__"}


def is_on_gpu(tensor):
    return getattr(tensor.untyped_storage(), "on_gpu", False)


def tensors_in(value):
    if isinstance(value, list | tuple):
        return [tensor for each in value for tensor in tensors_in(each)]
    return [value] if isinstance(value, Tensor) else []


def placed(result, on_gpu):
    for each in tensors_in(result):
        each.untyped_storage().on_gpu = on_gpu
    return result


class Generator(torch.Generator):
    def __new__(cls, device="cpu"):
        return super().__new__(cls)

    def __init__(self, device="cpu"):
        self.on_gpu = torch.device(device).type == "cuda"


class Graph:
    def __init__(self):
        self.calls = []

    def replay(self):
        with torch._C.DisableTorchFunction():
            for function, arguments, options, result in self.calls:
                for old, new in zip(tensors_in(result), tensors_in(function(*arguments, **options)), strict=True):
                    if old.data_ptr() != new.data_ptr():
                        old.copy_(new)


class Device(TorchFunctionMode):
    def __init__(self):
        super().__init__()
        self.graph, self.captures, self.reads = None, 0, 0  # a read waits for the device

    @contextmanager
    def capture(self, graph, **_):
        self.graph, self.captures = graph, self.captures + 1
        try:
            yield
        finally:
            self.graph = None

    def __torch_function__(self, function, _types, arguments=(), options=None):
        name, options = function.__name__, dict(options or {})
        if name == "__get__" and is_on_gpu(arguments[0]):
            answers = {"device": CUDA, "is_cuda": True, "is_cpu": False}
            if (attribute := getattr(function.__self__, "__name__", "")) in answers:
                return answers[attribute]
        if name in ("to", "cpu"):
            return self._moved(name, *arguments, **options)
        tensors = tensors_in([*arguments, *options.values()])
        on_gpu = any(map(is_on_gpu, tensors))
        if options.get("device") is not None:
            if on_gpu := torch.device(options["device"]).type == "cuda":
                options["device"] = "cpu"
            if on_gpu and name in ("tensor", "as_tensor"):
                self._transfer(name)
                return placed(function(*arguments, **options).clone(), True)
        elif on_gpu and name not in MAY_MIX:
            self._require_allowed(name, arguments, tensors)
        if (generator := options.get("generator")) and getattr(generator, "on_gpu", False) != on_gpu:
            raise RuntimeError(f"{name} was given a generator of another device")
        result = function(*arguments, **options)
        if on_gpu and self.graph:
            self.graph.calls.append((function, arguments, options, result))
        return placed(result, True) if on_gpu and name != "copy_" else result

    def _require_allowed(self, name, arguments, tensors):
        if name in ("numpy", "__array__"):
            raise TypeError("a tensor on the GPU cannot be converted to NumPy")
        if name in TO_HOST:
            self.reads += 1
            self._transfer(name)
        if any(each.ndim and not is_on_gpu(each) for each in tensors):
            if name not in ("__getitem__", "__setitem__") or not is_on_gpu(arguments[0]):
                raise RuntimeError(f"{name} was given tensors on the GPU and on the CPU")
            self._transfer(name)

    def _moved(self, name, tensor, *arguments, copy=False, **options):
        device, dtype, *_ = torch._C._nn._parse_to(*arguments, **options) if name == "to" else ("cpu", None)
        on_gpu = is_on_gpu(tensor) if device is None else torch.device(device).type == "cuda"
        if arguments and isinstance(arguments[0], Tensor):
            on_gpu = is_on_gpu(arguments[0])
        if moves := on_gpu != is_on_gpu(tensor):
            self.reads += not on_gpu
            self._transfer(name)
        result = placed(tensor.to(dtype or tensor.dtype, copy=copy or moves), on_gpu)
        if self.graph:
            self.graph.calls.append((Tensor.to, (tensor, result.dtype), {}, result))
        return result

    def _transfer(self, name):
        if self.graph:
            raise RuntimeError(f"{name} moves data between the GPU and the CPU during a capture")


@contextmanager
def fake_cuda():
    device, stream = Device(), SimpleNamespace(wait_stream=lambda _: None)
    constants = {
        "is_available": True,
        "is_bf16_supported": True,
        "device_count": 1,
        "get_device_name": "Imitation",
        "max_memory_allocated": 1,
        "graph_pool_handle": (0, 0),
        "Stream": stream,
        "current_stream": stream,
        "stream": nullcontext(),
    } | dict.fromkeys(("synchronize", "reset_peak_memory_stats"))
    functions = {name: lambda *_, value=value, **_more: value for name, value in constants.items()}
    functions |= {
        "CUDAGraph": Graph,
        "graph": device.capture,
        "is_current_stream_capturing": lambda: bool(device.graph),
    }
    with ExitStack() as patches:
        patches.enter_context(mock.patch.multiple(torch.cuda, **functions))
        patches.enter_context(mock.patch.object(torch, "Generator", Generator))
        yield patches.enter_context(device)
