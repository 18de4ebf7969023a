cmake_minimum_required(VERSION 3.25)
project(server LANGUAGES CXX)

if(PROJECT_IS_TOP_LEVEL)
  find_package(tracefold REQUIRED)
endif()
find_package(CLI11 REQUIRED)
find_package(httplib REQUIRED)
find_package(nlohmann_json REQUIRED)

add_executable(tracefold_server main.cpp http.cpp model.cpp)
target_link_libraries(tracefold_server PRIVATE tracefold::tracefold CLI11::CLI11 httplib::httplib nlohmann_json::nlohmann_json)
