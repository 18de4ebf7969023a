# The Python package must be built against the torch that will import it.

find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND ${Python_EXECUTABLE} ${PROJECT_SOURCE_DIR}/tools/users_torch.py OUTPUT_VARIABLE found
                COMMAND_ERROR_IS_FATAL ANY)
list(POP_FRONT found TRACEFOLD_TORCH_VERSION TRACEFOLD_TORCH_FOLDER base_prefix)

# In a conda environment, LibTorch and the other libraries lie under the interpreter's prefix.
list(APPEND CMAKE_PREFIX_PATH ${base_prefix})

set(headers ${TRACEFOLD_TORCH_FOLDER}/include/ATen)
if(TARGET torch OR NOT EXISTS ${headers} OR IS_SYMLINK ${headers})
  find_package(Torch 2.8 REQUIRED)
  return()
endif()

set(TRACEFOLD_TORCH_IS_WHEEL ON)
set(TORCH_INSTALL_PREFIX ${TRACEFOLD_TORCH_FOLDER})
include(cmake/wheels_torch.cmake)
if(Torch_VERSION VERSION_LESS 2.8)
  message(FATAL_ERROR "tracefold needs PyTorch 2.8 or later, not ${TRACEFOLD_TORCH_VERSION}")
endif()
