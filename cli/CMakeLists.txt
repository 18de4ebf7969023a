find_package(CLI11 REQUIRED)
find_package(ZLIB REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(tracefold_cli ${sources})
set_target_properties(tracefold_cli PROPERTIES OUTPUT_NAME tracefold)
target_link_libraries(tracefold_cli PRIVATE tracefold tracefold_options CLI11::CLI11 ZLIB::ZLIB nlohmann_json::nlohmann_json ${CMAKE_DL_LIBS})
target_precompile_headers(tracefold_cli REUSE_FROM tracefold_jit_header)
target_compile_options(tracefold_cli PRIVATE -fPIC)  # As the precompiled header has it.
set_source_files_properties(main.cpp PROPERTIES SKIP_PRECOMPILE_HEADERS ON COMPILE_DEFINITIONS TRACEFOLD_VERSION="${PROJECT_VERSION}")
