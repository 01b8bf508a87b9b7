# Included into llama.cpp's own project by installers/engine.py, to shorten the build.

# The bindings force this library on, and never load it.
set(LLAMA_BUILD_COMMON OFF)

function(ridgeline_shorten_build)
    # ggml does the arithmetic and keeps full optimisation. These two libraries only describe
    # graphs and compile much faster at -O1; the sampler runs over the vocabulary for every token.
    if(NOT MSVC)
        target_compile_options(llama PRIVATE -O1)
        target_compile_options(mtmd PRIVATE -O1)
        set_source_files_properties(
            "${llama.cpp_SOURCE_DIR}/src/llama-sampler.cpp" "${llama.cpp_SOURCE_DIR}/tools/mtmd/mtmd-image.cpp"
            TARGET_DIRECTORY llama mtmd PROPERTIES COMPILE_OPTIONS -O3
        )
    endif()
endfunction()

cmake_language(DEFER DIRECTORY "${CMAKE_SOURCE_DIR}" CALL ridgeline_shorten_build)
