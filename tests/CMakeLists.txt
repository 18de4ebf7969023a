find_package(GTest REQUIRED)

# Tests are compiled without optimization, which is several times quicker. They may include any folder.
tracefold_precompile(tracefold_test_header test_precompiled.h)
set_target_properties(tracefold_test_header PROPERTIES TRACEFOLD_UNOPTIMIZED ON)
target_link_libraries(tracefold_test_header PRIVATE GTest::gtest)

function(tracefold_test_target name)
  target_link_libraries(${name} PRIVATE tracefold tracefold_options GTest::gtest)
  target_include_directories(${name} PRIVATE ${CMAKE_CURRENT_SOURCE_DIR} ${PROJECT_BINARY_DIR}/include/runtime
                                             ${PROJECT_BINARY_DIR}/include/passes ${PROJECT_BINARY_DIR}/include/bindings
                                             ${PROJECT_BINARY_DIR}/include/driver ${PROJECT_BINARY_DIR}/include/serving)
  target_compile_options(${name} PRIVATE -fPIC)
  set_target_properties(${name} PROPERTIES TRACEFOLD_UNOPTIMIZED ON)
  target_precompile_headers(${name} REUSE_FROM tracefold_test_header)
endfunction()

add_library(fuzz_targets OBJECT fuzz/targets.cpp ${PROJECT_SOURCE_DIR}/cli/numpy.cpp)
tracefold_test_target(fuzz_targets)

# It links only with the sanitizers.
add_executable(fuzzer EXCLUDE_FROM_ALL fuzz/main.cpp)
tracefold_test_target(fuzzer)
target_link_libraries(fuzzer PRIVATE fuzz_targets)
target_link_options(fuzzer PRIVATE -fsanitize=fuzzer)

add_subdirectory(kernels)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *_test.cpp support/*.cpp)
list(FILTER sources EXCLUDE REGEX "/tests/kernels/[^/]+$")
add_executable(tracefold_tests ${sources})
tracefold_test_target(tracefold_tests)
target_link_libraries(tracefold_tests PRIVATE fuzz_targets amx_model GTest::gtest_main hwy::hwy)
set_target_properties(tracefold_tests PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 12)
file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/.clang-tidy ${CMAKE_CURRENT_BINARY_DIR}/.clang-tidy SYMBOLIC)  # For the batches.
# It chooses Highway's instruction sets, so it must be the first to include Highway.
set_source_files_properties(support/program_fixture.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
add_test(NAME unit COMMAND tracefold_tests)

# Without LibTorch and OpenMP, whose synchronization ThreadSanitizer cannot see.
add_executable(race_tests EXCLUDE_FROM_ALL runtime/sharing_test.cpp ../runtime/plan/arena_pool.cpp ../core/support/forks.cpp
                                           ../core/support/pages.cpp)
set_target_properties(race_tests PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
target_include_directories(race_tests PRIVATE ${PROJECT_BINARY_DIR}/include/runtime ${PROJECT_BINARY_DIR}/include/core)
target_link_libraries(race_tests PRIVATE GTest::gtest_main)
target_compile_options(race_tests PRIVATE -fsanitize=thread -O1 -g)
target_link_options(race_tests PRIVATE -fsanitize=thread)

file(GLOB sources CONFIGURE_DEPENDS random/*.cpp)
add_executable(random_graphs ${sources})
tracefold_test_target(random_graphs)
target_link_libraries(random_graphs PRIVATE amx_model CLI11::CLI11 hwy::hwy)
add_test(NAME random_graphs COMMAND random_graphs --count 1000 --least 1)
set_property(TEST random_graphs APPEND PROPERTY ENVIRONMENT TRACEFOLD_CORES=64)

if(TRACEFOLD_SANITIZE)
  set_property(TEST unit random_graphs APPEND PROPERTY ENVIRONMENT LSAN_OPTIONS=suppressions=${CMAKE_CURRENT_SOURCE_DIR}/known_leaks.txt)
endif()

foreach(plugin foreign_pass wrong_pass)
  add_library(${plugin} MODULE plugins/${plugin}.cpp)
  tracefold_test_target(${plugin})
endforeach()

# The test builds it outside the checkout. Here it only gives clang-tidy its compile commands.
add_subdirectory(install/consumer EXCLUDE_FROM_ALL)

add_custom_target(testable DEPENDS tracefold_cli tracefold_python tracefold_generate tracefold_tests kernel_tests random_graphs use_log1p foreign_pass wrong_pass)

# tracefold_pytest(NAME FOLDER...): folders under tests/ that one run of pytest covers.
function(tracefold_pytest name)
  list(TRANSFORM ARGN PREPEND tests/)
  add_test(NAME ${name} COMMAND Python::Interpreter -m pytest -q -p no:cacheprovider ${ARGN} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
  set_property(TEST ${name} PROPERTY ENVIRONMENT TRACEFOLD_BUILD=${PROJECT_BINARY_DIR} PYTHONPATH=${PROJECT_BINARY_DIR}/python)
  if(TRACEFOLD_SANITIZE)
    # Python leaves its memory to the system at exit.
    set_property(TEST ${name} APPEND PROPERTY ENVIRONMENT LD_PRELOAD=${TRACEFOLD_SANITIZER_RUNTIME} ASAN_OPTIONS=detect_leaks=0)
  endif()
endfunction()

tracefold_pytest(command cli)
tracefold_pytest(python python)
tracefold_pytest(models models)
tracefold_pytest(ops ops)
# These start a compiler and a browser, which the sanitizers' runtime must stay out of.
if(NOT TRACEFOLD_SANITIZE)
  tracefold_pytest(install install)
  tracefold_pytest(page page)
endif()
