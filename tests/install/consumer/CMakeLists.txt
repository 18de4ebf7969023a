# A user's project. With TRACEFOLD_SOURCE it builds tracefold as a part of itself; otherwise it finds the package.
cmake_minimum_required(VERSION 3.25)
project(consumer LANGUAGES CXX)

if(TRACEFOLD_SOURCE)
  add_subdirectory(${TRACEFOLD_SOURCE} tracefold EXCLUDE_FROM_ALL)
elseif(PROJECT_IS_TOP_LEVEL)
  find_package(tracefold 0.1 REQUIRED)
endif()

foreach(program optimize only_load)
  add_executable(${program} ${program}.cpp)
  target_link_libraries(${program} PRIVATE tracefold::tracefold)
  target_link_options(${program} BEFORE PRIVATE LINKER:--as-needed)
endforeach()
