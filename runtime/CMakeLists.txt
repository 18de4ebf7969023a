tracefold_folder(runtime HEADER tracefold_aten_header USES tracefold_core hwy::hwy)

# The kernels include nothing of ATen, and Highway includes each of them several times.
file(GLOB_RECURSE kernels CONFIGURE_DEPENDS kernels/*.cpp)
set_source_files_properties(${kernels} PROPERTIES SKIP_PRECOMPILE_HEADERS ON SKIP_UNITY_BUILD_INCLUSION ON)
