# What every released engine has in common. Given to llama.cpp's project with -C.

macro(choose value)
    foreach(name ${ARGN})
        set(${name} ${value} CACHE STRING "" FORCE)
    endforeach()
endmacro()

choose(Release CMAKE_BUILD_TYPE)
choose(ON BUILD_SHARED_LIBS GGML_BACKEND_DL LLAMA_BUILD_MTMD CMAKE_BUILD_WITH_INSTALL_RPATH)
choose(OFF GGML_NATIVE GGML_CCACHE GGML_RPC_RDMA MTMD_VIDEO LLAMA_ALL_WARNINGS)
choose(OFF LLAMA_BUILD_APP LLAMA_BUILD_EXAMPLES LLAMA_BUILD_SERVER LLAMA_BUILD_TESTS LLAMA_BUILD_TOOLS)
choose($ORIGIN CMAKE_INSTALL_RPATH)
choose("${CMAKE_CURRENT_LIST_DIR}/../../engine.cmake" CMAKE_PROJECT_llama.cpp_INCLUDE)
