tracefold_folder(serving HEADER tracefold_jit_header USES tracefold_api)
target_include_directories(tracefold_serving PRIVATE ${PROJECT_SOURCE_DIR}/include)
