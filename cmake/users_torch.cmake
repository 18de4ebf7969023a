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
if(EXISTS ${base_prefix}/share/cmake/Torch)
  list(APPEND CMAKE_PREFIX_PATH ${base_prefix})
else()
  list(PREPEND CMAKE_PREFIX_PATH ${TRACEFOLD_TORCH_FOLDER}/share/cmake)
endif()
