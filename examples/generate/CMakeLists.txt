cmake_minimum_required(VERSION 3.25)
project(generate LANGUAGES CXX)

if(PROJECT_IS_TOP_LEVEL)
  find_package(tracefold REQUIRED)
endif()

add_executable(tracefold_generate main.cpp)
target_link_libraries(tracefold_generate PRIVATE tracefold::tracefold)
