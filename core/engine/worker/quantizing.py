import ctypes

import llama_cpp

from core.engine.protocol import Quantize
from core.engine.worker import log


def quantize(command: Quantize) -> None:
    parameters = llama_cpp.llama_model_quantize_default_params()
    parameters.ftype = getattr(llama_cpp, f"LLAMA_FTYPE_MOSTLY_{command.quant}")
    parameters.nthread = command.threads
    source, target = str(command.source).encode(), str(command.target).encode()
    with log.captured() as output:
        if llama_cpp.llama_model_quantize(source, target, ctypes.pointer(parameters)):
            raise log.failure(
                f"The engine could not quantize {command.source.name} to {command.quant}", output.getvalue()
            )
