find_package(benchmark REQUIRED)
find_package(dnnl REQUIRED)

foreach(name models passes kernels)
  add_executable(bench_${name} ${name}.cpp)
  target_link_libraries(bench_${name} PRIVATE tracefold tracefold_options benchmark::benchmark)
  target_precompile_headers(bench_${name} REUSE_FROM tracefold_jit_header)
  target_compile_options(bench_${name} PRIVATE -fPIC)  # As the precompiled header has it.
endforeach()
target_include_directories(bench_kernels PRIVATE ${PROJECT_BINARY_DIR}/include/runtime)
target_link_libraries(bench_kernels PRIVATE DNNL::dnnl)
