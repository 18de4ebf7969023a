cmake_minimum_required(VERSION 3.25)
project(custom_pass LANGUAGES CXX)

if(PROJECT_IS_TOP_LEVEL)
  find_package(tracefold REQUIRED)
endif()

add_library(use_log1p MODULE use_log1p.cpp)
target_link_libraries(use_log1p PRIVATE tracefold::tracefold)
