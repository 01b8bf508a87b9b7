# Toolchain for the CUDA backend on Linux: the same GCC, behind the locked nvcc.

include("${CMAKE_CURRENT_LIST_DIR}/linux.cmake")
set(CMAKE_CUDA_HOST_COMPILER ${CMAKE_CXX_COMPILER})
set(CMAKE_CUDA_FLAGS_INIT "-Wno-deprecated-gpu-targets -Xcompiler=${CMAKE_C_FLAGS_INIT}")
