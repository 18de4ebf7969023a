tracefold_folder(driver HEADER tracefold_aten_header USES tracefold_passes $<TARGET_NAME_IF_EXISTS:tracefold_runtime>)
target_include_directories(tracefold_driver PRIVATE ${PROJECT_SOURCE_DIR}/include)
tracefold_choose_cpu(targets/cpu targets/no_cpu.cpp)
