# AddressSanitizer and UndefinedBehaviorSanitizer, and the counters that guide libFuzzer. They need Clang.
# The runtime is a shared library so that Python can preload it.

execute_process(COMMAND ${CMAKE_CXX_COMPILER} -print-file-name=libclang_rt.asan-${CMAKE_SYSTEM_PROCESSOR}.so
                OUTPUT_VARIABLE TRACEFOLD_SANITIZER_RUNTIME OUTPUT_STRIP_TRAILING_WHITESPACE)
cmake_path(GET TRACEFOLD_SANITIZER_RUNTIME PARENT_PATH runtime_folder)

# Counting in the kernels' inner loops would slow the tests many times over, and tell the fuzzers nothing.
file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/uncounted.txt CONTENT "src:*/kernels/*\nsrc:*/hwy/*\n")
add_compile_options(-fsanitize=address,undefined,fuzzer-no-link -fno-sanitize-recover=all -fno-omit-frame-pointer
                    -fsanitize-coverage-ignorelist=${PROJECT_BINARY_DIR}/uncounted.txt -gline-tables-only)
add_link_options(-fsanitize=address,undefined -shared-libsan LINKER:-rpath,${runtime_folder})
