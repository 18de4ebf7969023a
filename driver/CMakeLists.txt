tracefold_folder(driver HEADER tracefold_jit_header
                 USES tracefold_bindings tracefold_passes $<TARGET_NAME_IF_EXISTS:tracefold_runtime>)
target_include_directories(tracefold_driver PRIVATE ${PROJECT_SOURCE_DIR}/include)

# Either the folder or the file defines the cpu target.
if(TRACEFOLD_RUNTIME)
  set(left_out targets/no_cpu.cpp)
else()
  file(GLOB left_out targets/cpu/*.cpp)
endif()
set_source_files_properties(${left_out} PROPERTIES HEADER_FILE_ONLY ON)
