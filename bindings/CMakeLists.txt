tracefold_folder(bindings HEADER tracefold_jit_header USES tracefold_core SOURCES files.cpp torchscript/*.cpp pt2/*.cpp)
target_include_directories(tracefold_bindings PRIVATE ${PROJECT_SOURCE_DIR}/include)
