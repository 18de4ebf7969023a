tracefold_folder(driver HEADER tracefold_jit_header
                 USES tracefold_bindings tracefold_passes $<TARGET_NAME_IF_EXISTS:tracefold_runtime>)
target_include_directories(tracefold_driver PRIVATE ${PROJECT_SOURCE_DIR}/include)

# Exactly one of these two defines the cpu target.
if(TRACEFOLD_RUNTIME)
  set_source_files_properties(targets/no_cpu_target.cpp PROPERTIES HEADER_FILE_ONLY ON)
else()
  set_source_files_properties(targets/cpu_target.cpp PROPERTIES HEADER_FILE_ONLY ON)
endif()
