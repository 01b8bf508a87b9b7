"""Offers this computer's CPU over llama.cpp's RPC: a real second device for tests. Takes host:port."""

import sys
from ctypes import CFUNCTYPE, c_char_p, c_size_t, c_void_p

from core.engine.worker import backend

backend.start()
procedure = backend._procedure(backend._registry_named(b"RPC"), b"ggml_backend_rpc_start_server")
devices = (c_void_p * 1)(*backend.device_handles(["CPU"], []))
CFUNCTYPE(None, c_char_p, c_char_p, c_size_t, c_size_t, c_void_p)(procedure)(sys.argv[1].encode(), None, 1, 1, devices)
