# Toolchain for Windows, from Linux: the locked MinGW-w64 GCC, on the same C runtime (UCRT) as Python.

set(CMAKE_SYSTEM_NAME Windows)
set(CMAKE_SYSTEM_PROCESSOR x86_64)
set(CMAKE_C_COMPILER x86_64-w64-mingw32-gcc)
set(CMAKE_CXX_COMPILER x86_64-w64-mingw32-g++)
set(CMAKE_RC_COMPILER x86_64-w64-mingw32-windres)

# GCC cannot align Windows' stack to 32 bytes, so aligned AVX moves to it crash (GCC bug 54412).
set(CMAKE_C_FLAGS_INIT "-Wa,-muse-unaligned-vector-move -ffile-prefix-map=${CMAKE_SOURCE_DIR}=llama.cpp")
set(CMAKE_CXX_FLAGS_INIT "${CMAKE_C_FLAGS_INIT} -Wa,-mbig-obj")
set(CMAKE_SHARED_LINKER_FLAGS_INIT -s)
set(CMAKE_MODULE_LINKER_FLAGS_INIT -s)

# MinGW's OpenMP sleeps at every barrier, of which a token has hundreds. ggml's own threads spin.
set(GGML_OPENMP OFF CACHE BOOL "")
