find_package(GTest REQUIRED)
find_package(CLI11 REQUIRED)
find_package(hwy REQUIRED)
find_package(Python REQUIRED COMPONENTS Interpreter)

# Tests are compiled without optimization, which is several times quicker. They may include any folder.
tracefold_precompile(tracefold_test_header test_precompiled.h -O0)
target_link_libraries(tracefold_test_header PRIVATE GTest::gtest)

function(tracefold_test_target name)
  target_link_libraries(${name} PRIVATE tracefold tracefold_options GTest::gtest)
  target_include_directories(${name} PRIVATE ${CMAKE_CURRENT_SOURCE_DIR} ${PROJECT_BINARY_DIR}/include/runtime
                                             ${PROJECT_BINARY_DIR}/include/passes ${PROJECT_BINARY_DIR}/include/bindings)
  target_compile_options(${name} PRIVATE -O0 -fPIC)
  target_precompile_headers(${name} REUSE_FROM tracefold_test_header)
endfunction()

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *_test.cpp support/*.cpp)
add_executable(tracefold_tests ${sources})
tracefold_test_target(tracefold_tests)
target_link_libraries(tracefold_tests PRIVATE GTest::gtest_main hwy::hwy)
add_test(NAME unit COMMAND tracefold_tests)

file(GLOB sources CONFIGURE_DEPENDS random/*.cpp)
add_executable(random_graphs ${sources})
tracefold_test_target(random_graphs)
target_link_libraries(random_graphs PRIVATE CLI11::CLI11 hwy::hwy)
add_test(NAME random_graphs COMMAND random_graphs --count 1000 --least 1)

add_library(wrong_pass MODULE plugins/wrong_pass.cpp)
tracefold_test_target(wrong_pass)

add_test(NAME command COMMAND Python::Interpreter -m pytest -q -p no:cacheprovider WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
set_tests_properties(command PROPERTIES ENVIRONMENT TRACEFOLD_BUILD=${PROJECT_BINARY_DIR})
