# Defines `torch` and Torch_VERSION for the wheel of PyTorch in TORCH_INSTALL_PREFIX. The wheel's own CMake package
# may insist on a CUDA toolkit, which nothing here needs.

block(PROPAGATE Torch_VERSION)
  file(STRINGS ${TORCH_INSTALL_PREFIX}/version.py version REGEX "^__version__")
  string(REGEX MATCH "[0-9]+\\.[0-9]+\\.[0-9]+" Torch_VERSION "${version}")

  set(headers ${TORCH_INSTALL_PREFIX}/include)
  set(libraries ${TORCH_INSTALL_PREFIX}/lib)
  add_library(torch INTERFACE IMPORTED)
  target_include_directories(torch INTERFACE ${headers} ${headers}/torch/csrc/api/include)
  target_link_libraries(torch INTERFACE ${libraries}/libtorch_cpu.so ${libraries}/libc10.so)
  # Nothing is called in this one, but it brings in the other devices.
  target_link_options(torch INTERFACE "LINKER:--push-state,--no-as-needed,${libraries}/libtorch.so,--pop-state")
endblock()
