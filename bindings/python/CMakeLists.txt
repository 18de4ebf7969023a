# The package is put together in the build folder too, so that it can be imported from there.
set(package ${PROJECT_BINARY_DIR}/python/tracefold)
file(MAKE_DIRECTORY ${package})
file(GLOB modules CONFIGURE_DEPENDS tracefold/*.py tracefold/*.pyi tracefold/py.typed)
foreach(path IN LISTS modules ITEMS ${CMAKE_RUNTIME_OUTPUT_DIRECTORY})
  cmake_path(GET path FILENAME name)
  file(CREATE_LINK ${path} ${package}/${name} SYMBOLIC)
endforeach()
file(CONFIGURE OUTPUT ${package}/torch_version.txt CONTENT "${TRACEFOLD_TORCH_VERSION}")

# pybind11's headers lie among torch's, and must be the very ones that torch was built with.
find_library(TORCH_PYTHON_LIBRARY torch_python HINTS ${TRACEFOLD_TORCH_FOLDER}/lib REQUIRED)
Python_add_library(tracefold_python MODULE WITH_SOABI builder.cpp callables.cpp fingerprint.cpp generation.cpp native.cpp
                   quick_call.cpp services.cpp)
target_link_libraries(tracefold_python PRIVATE tracefold tracefold_options ${TORCH_PYTHON_LIBRARY})
tracefold_batch(tracefold_python)
set_target_properties(tracefold_python PROPERTIES OUTPUT_NAME _native LIBRARY_OUTPUT_DIRECTORY ${package}
                      CXX_VISIBILITY_PRESET hidden INSTALL_RPATH $ORIGIN/${CMAKE_INSTALL_LIBDIR})

if(SKBUILD)
  # In the wheel, everything is installed inside the package, which lies beside torch.
  set_property(TARGET tracefold tracefold_cli APPEND PROPERTY INSTALL_RPATH $ORIGIN/../../torch/lib)
  install(TARGETS tracefold_python DESTINATION .)
  install(FILES ${package}/torch_version.txt DESTINATION .)
endif()
