file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
add_executable(tracefold_cli ${sources})
set_target_properties(tracefold_cli PROPERTIES OUTPUT_NAME tracefold)
target_link_libraries(tracefold_cli PRIVATE tracefold tracefold_options CLI11::CLI11 nlohmann_json::nlohmann_json
                                            tracefold_httplib ${CMAKE_DL_LIBS})
target_precompile_headers(tracefold_cli REUSE_FROM tracefold_jit_header)
tracefold_batch(tracefold_cli)
set_source_files_properties(serve/http.cpp PROPERTIES SKIP_PRECOMPILE_HEADERS ON SKIP_UNITY_BUILD_INCLUSION ON)
target_compile_options(tracefold_cli PRIVATE -fPIC)  # As the precompiled header has it.

# The report's page is compiled into the command, with its style and its script inside it.
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS page/page.html page/page.css page/page.js)
file(READ page/page.css style)
file(READ page/page.js script)
file(READ page/page.html page)
string(CONFIGURE "${page}" page @ONLY)
configure_file(page/page_source.h.in page_source.h @ONLY)
target_include_directories(tracefold_cli PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
