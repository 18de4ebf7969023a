# The small libraries, from packages on PyPI that hold their sources. They define the usual targets.

# tracefold_fetch(NAME): unpacks a package that tools/fetch_sources.py pins, sets NAME to its folder, and installs
# its licence.
function(tracefold_fetch name)
  find_package(Python REQUIRED COMPONENTS Interpreter)
  set(folder ${CMAKE_BINARY_DIR}/carried/${name})
  if(NOT EXISTS ${folder})
    execute_process(COMMAND ${Python_EXECUTABLE} ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/../tools/fetch_sources.py ${name} ${folder}
                    COMMAND_ERROR_IS_FATAL ANY)
  endif()
  install(FILES ${folder}/NOTICE DESTINATION share/tracefold/licences RENAME ${name}.txt OPTIONAL)
  set(${name} ${folder} PARENT_SCOPE)
endfunction()

function(tracefold_carry_highway)
  tracefold_fetch(highway)
  add_library(carried_highway STATIC ${highway}/hwy/abort.cc ${highway}/hwy/per_target.cc ${highway}/hwy/targets.cc)
  target_include_directories(carried_highway SYSTEM PUBLIC ${highway})
  set_target_properties(carried_highway PROPERTIES CXX_VISIBILITY_PRESET hidden)
  add_library(hwy::hwy ALIAS carried_highway)
endfunction()

function(tracefold_carry_the_rest)
  tracefold_fetch(json)
  add_library(nlohmann_json::nlohmann_json INTERFACE IMPORTED)
  target_include_directories(nlohmann_json::nlohmann_json INTERFACE ${json})

  tracefold_fetch(cli11)
  file(CONFIGURE OUTPUT ${cli11}/CLI/CLI.hpp CONTENT "#include <CLI11.hpp>\n")
  add_library(CLI11::CLI11 INTERFACE IMPORTED)
  target_include_directories(CLI11::CLI11 INTERFACE ${cli11})

  tracefold_fetch(httplib)
  add_library(tracefold_httplib STATIC ${httplib}/httplib.cpp)
  target_include_directories(tracefold_httplib SYSTEM PUBLIC ${httplib})
  target_compile_definitions(tracefold_httplib PUBLIC ${httplib_settings})

  # At run time the system's serves, as it does for Python itself.
  tracefold_fetch(zlib)
  file(GLOB library ${zlib}/lib*/libz.so.1)
  add_library(ZLIB::ZLIB INTERFACE IMPORTED)
  target_include_directories(ZLIB::ZLIB INTERFACE ${zlib}/include)
  target_link_libraries(ZLIB::ZLIB INTERFACE ${library})

  tracefold_fetch(minizip)
  add_library(tracefold_minizip STATIC ${minizip}/ioapi.c ${minizip}/unzip.c)
  target_include_directories(tracefold_minizip SYSTEM PUBLIC ${minizip})
  target_link_libraries(tracefold_minizip PUBLIC ZLIB::ZLIB)
  target_compile_definitions(tracefold_minizip PRIVATE NOUNCRYPT)
  target_compile_options(tracefold_minizip PRIVATE -O3)  # It copies byte by byte.
  set_target_properties(tracefold_minizip PROPERTIES C_VISIBILITY_PRESET hidden)
endfunction()
