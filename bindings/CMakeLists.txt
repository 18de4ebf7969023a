tracefold_folder(bindings HEADER tracefold_jit_header USES tracefold_passes $<TARGET_NAME_IF_EXISTS:tracefold_runtime>
                 SOURCES files.cpp torchscript/*.cpp pt2/*.cpp)
target_include_directories(tracefold_bindings PRIVATE ${PROJECT_SOURCE_DIR}/include)

# Exactly one of these two defines what cpu_target.h declares.
if(TRACEFOLD_RUNTIME)
  set_source_files_properties(torchscript/no_cpu_target.cpp PROPERTIES HEADER_FILE_ONLY ON)
else()
  set_source_files_properties(torchscript/cpu_target.cpp PROPERTIES HEADER_FILE_ONLY ON)
endif()
