tracefold_folder(api HEADER tracefold_jit_header USES tracefold_bindings tracefold_driver)
target_include_directories(tracefold_api PRIVATE ${PROJECT_SOURCE_DIR}/include)
tracefold_choose_cpu(cpu no_cpu.cpp)
