# Toolchain for Linux: the locked GCC, which links against an old glibc.

set(CMAKE_C_COMPILER x86_64-conda-linux-gnu-gcc)
set(CMAKE_CXX_COMPILER x86_64-conda-linux-gnu-g++)
set(CMAKE_C_FLAGS_INIT "-ffile-prefix-map=${CMAKE_SOURCE_DIR}=llama.cpp")
set(CMAKE_CXX_FLAGS_INIT "${CMAKE_C_FLAGS_INIT}")

# The computer's libstdc++ may be too old for this compiler, and a bundled one too old for the
# computer's graphics drivers. So each library carries its own, out of sight.
set(CMAKE_SHARED_LINKER_FLAGS_INIT "-s -static-libstdc++ -Wl,--exclude-libs,ALL -Wl,--gc-sections")
set(CMAKE_MODULE_LINKER_FLAGS_INIT "${CMAKE_SHARED_LINKER_FLAGS_INIT}")
