# The small libraries, from packages on PyPI that hold their sources. They define the usual targets. Their headers
# come first, since the folder of LibTorch's may hold other versions of them.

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
  include_directories(BEFORE SYSTEM ${highway})
  # Tests and benchmarks tell the library's own copy which instruction sets to use.
  if(NOT TRACEFOLD_DEVELOPER)
    set_target_properties(carried_highway PROPERTIES CXX_VISIBILITY_PRESET hidden)
  endif()
  add_library(hwy::hwy ALIAS carried_highway)
endfunction()

function(tracefold_carry_the_rest)
  tracefold_fetch(json)
  add_library(nlohmann_json::nlohmann_json INTERFACE IMPORTED)
  include_directories(BEFORE SYSTEM ${json})

  tracefold_fetch(cli11)
  file(CONFIGURE OUTPUT ${cli11}/CLI/CLI.hpp CONTENT "#include <CLI11.hpp>\n")
  add_library(CLI11::CLI11 INTERFACE IMPORTED)
  include_directories(BEFORE SYSTEM ${cli11})

  tracefold_fetch(httplib)
  add_library(tracefold_httplib STATIC ${httplib}/httplib.cpp)
  include_directories(BEFORE SYSTEM ${httplib})
  target_compile_definitions(tracefold_httplib PUBLIC ${httplib_settings})

  # conda's LibTorch brings it. Otherwise the system's serves at run time, as it does for Python itself.
  if(NOT TARGET ZLIB::ZLIB)
    tracefold_fetch(zlib)
    file(GLOB library ${zlib}/lib*/libz.so.1)
    add_library(ZLIB::ZLIB INTERFACE IMPORTED)
    target_include_directories(ZLIB::ZLIB INTERFACE ${zlib}/include)
    target_link_libraries(ZLIB::ZLIB INTERFACE ${library})
  endif()

  tracefold_fetch(minizip)
  add_library(tracefold_minizip STATIC ${minizip}/ioapi.c ${minizip}/unzip.c)
  target_include_directories(tracefold_minizip SYSTEM PUBLIC ${minizip})
  target_link_libraries(tracefold_minizip PUBLIC ZLIB::ZLIB)
  target_compile_definitions(tracefold_minizip PRIVATE NOUNCRYPT)
  target_compile_options(tracefold_minizip PRIVATE -O3)  # It copies byte by byte.
  set_target_properties(tracefold_minizip PROPERTIES C_VISIBILITY_PRESET hidden)
endfunction()
