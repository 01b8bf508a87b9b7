"""One tiny computation on a device. CUDA lists cards that it has no code for, and only running shows that."""

import ctypes
from ctypes import c_bool, c_int, c_int64, c_size_t, c_void_p

from core.engine.worker.backend import device_handles, function
from core.units import MIB

_F32 = 0


class _Arena(ctypes.Structure):
    _fields_ = (("size_bytes", c_size_t), ("buffer", c_void_p), ("holds_no_data", c_bool))


def compute_on(name: str) -> None:
    """The process ends if the device cannot."""
    (device,) = device_handles([name], ())
    if not (stream := function("ggml_backend_dev_init", c_void_p, c_void_p, c_void_p)(device, None)):
        return
    arena = function("ggml_init", c_void_p, _Arena)(_Arena(MIB, None, True))
    numbers = function("ggml_new_tensor_1d", c_void_p, c_void_p, c_int, c_int64)(arena, _F32, 32)
    squares = function("ggml_sqr", c_void_p, c_void_p, c_void_p)(arena, numbers)
    graph = function("ggml_new_graph", c_void_p, c_void_p)(arena)
    function("ggml_build_forward_expand", None, c_void_p, c_void_p)(graph, squares)
    if buffer := function("ggml_backend_alloc_ctx_tensors", c_void_p, c_void_p, c_void_p)(arena, stream):
        function("ggml_backend_graph_compute", c_int, c_void_p, c_void_p)(stream, graph)
        function("ggml_backend_buffer_free", None, c_void_p)(buffer)
    function("ggml_free", None, c_void_p)(arena)
    function("ggml_backend_free", None, c_void_p)(stream)
