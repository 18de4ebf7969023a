# The Python package must be built against the torch that will import it. pip hides that one from the build by means
# of two variables, so the interpreter is asked without them.

find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(
  COMMAND ${CMAKE_COMMAND} -E env --unset=PYTHONPATH --unset=PYTHONNOUSERSITE ${Python_EXECUTABLE} -c
          "import sys, torch; print(torch.__version__, torch.__path__[0], sys.base_prefix, sep=';', end='')"
  OUTPUT_VARIABLE found
  RESULT_VARIABLE failed)
if(failed)
  message(FATAL_ERROR "${Python_EXECUTABLE} cannot import torch; install PyTorch before tracefold")
endif()
list(POP_FRONT found TRACEFOLD_TORCH_VERSION TRACEFOLD_TORCH_FOLDER base_prefix)

# In a conda environment, LibTorch and the other libraries lie under the interpreter's prefix.
list(APPEND CMAKE_PREFIX_PATH ${base_prefix})

set(headers ${TRACEFOLD_TORCH_FOLDER}/include)
if(TARGET torch OR NOT EXISTS ${headers}/ATen OR IS_SYMLINK ${headers}/ATen)
  find_package(Torch 2.8 REQUIRED)
  return()
endif()

# A wheel holds LibTorch itself. Its CMake package may insist on a CUDA toolkit, which nothing here needs.
set(TORCH_INSTALL_PREFIX ${TRACEFOLD_TORCH_FOLDER})
string(REGEX MATCH "^[0-9]+\\.[0-9]+\\.[0-9]+" Torch_VERSION ${TRACEFOLD_TORCH_VERSION})
if(Torch_VERSION VERSION_LESS 2.8)
  message(FATAL_ERROR "tracefold needs PyTorch 2.8 or later, not ${TRACEFOLD_TORCH_VERSION}")
endif()
set(libraries ${TRACEFOLD_TORCH_FOLDER}/lib)
add_library(torch INTERFACE IMPORTED)
target_include_directories(torch INTERFACE ${headers} ${headers}/torch/csrc/api/include)
target_link_libraries(torch INTERFACE ${libraries}/libtorch_cpu.so ${libraries}/libc10.so)
# Nothing is called in this one, but it brings in the other devices.
target_link_options(torch INTERFACE "LINKER:--push-state,--no-as-needed,${libraries}/libtorch.so,--pop-state")
