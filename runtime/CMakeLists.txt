tracefold_folder(runtime HEADER tracefold_aten_header USES tracefold_core $<TARGET_NAME_IF_EXISTS:DNNL::dnnl> hwy::hwy)

# The kernels include nothing of ATen, and Highway includes each of them several times.
file(GLOB kernels CONFIGURE_DEPENDS kernels/*.cpp)
set_source_files_properties(${kernels} PROPERTIES SKIP_PRECOMPILE_HEADERS ON SKIP_UNITY_BUILD_INCLUSION ON)

if(NOT TARGET DNNL::dnnl)
  set_source_files_properties(lower/onednn.cpp PROPERTIES HEADER_FILE_ONLY ON)
  return()
endif()

# PyTorch's own builds bring the headers of their private oneDNN. Those of the one that we link must come first.
get_target_property(onednn_headers DNNL::dnnl INTERFACE_INCLUDE_DIRECTORIES)
if(NOT ${TORCH_INSTALL_PREFIX}/include IN_LIST onednn_headers)
  find_file(TRACEFOLD_ONEAPI oneapi PATHS ${onednn_headers} NO_DEFAULT_PATH REQUIRED)
  file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/include/onednn)
  file(CREATE_LINK ${TRACEFOLD_ONEAPI} ${PROJECT_BINARY_DIR}/include/onednn/oneapi SYMBOLIC)
  target_include_directories(tracefold_options SYSTEM INTERFACE ${PROJECT_BINARY_DIR}/include/onednn)
endif()
