# One target a folder. A folder's headers are reached as <tracefold/FOLDER/...> through a link that only its target
# exports, so including a folder that is not listed under USES does not compile.

add_library(tracefold_options INTERFACE)
target_link_libraries(tracefold_options INTERFACE torch ${TRACEFOLD_FMT} OpenMP::OpenMP_CXX)
target_compile_definitions(tracefold_options INTERFACE ${TRACEFOLD_FMT_DEFINITIONS})
target_compile_options(tracefold_options INTERFACE -Wall -Wextra -Wshadow -Wno-missing-field-initializers
                       $<$<BOOL:${TRACEFOLD_DEVELOPER}>:-Werror>)

# Whatever the build type of a project that includes this one: GCC cannot compile the kernels without optimization.
target_compile_options(tracefold_options INTERFACE $<IF:$<BOOL:$<TARGET_PROPERTY:TRACEFOLD_UNOPTIMIZED>>,-O0,-O2>)

# GCC takes the inline storage of every c10::SmallVector for an uninitialized read.
target_compile_options(tracefold_options INTERFACE $<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized>)

# tracefold_precompile(NAME HEADER): a precompiled header that targets with the same options can share.
function(tracefold_precompile name header)
  file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/${name}.cpp CONTENT "")
  add_library(${name} OBJECT EXCLUDE_FROM_ALL ${PROJECT_BINARY_DIR}/${name}.cpp)
  target_link_libraries(${name} PRIVATE tracefold_options)
  target_precompile_headers(${name} PRIVATE ${PROJECT_SOURCE_DIR}/cmake/${header})
endfunction()

tracefold_precompile(tracefold_aten_header aten_precompiled.h)
tracefold_precompile(tracefold_jit_header jit_precompiled.h)

# tracefold_batch(TARGET): most of a small file's time goes to LibTorch's templates, so the files of one directory are
# compiled together, up to ten at a time. Their private names must therefore differ.
function(tracefold_batch target)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
  get_target_property(sources ${target} SOURCES)
  foreach(source IN LISTS sources)
    cmake_path(ABSOLUTE_PATH source)
    cmake_path(GET source PARENT_PATH directory)
    cmake_path(RELATIVE_PATH directory BASE_DIRECTORY ${PROJECT_SOURCE_DIR})
    string(MAKE_C_IDENTIFIER ${directory} directory)
    list(LENGTH files_in_${directory} count)
    list(APPEND files_in_${directory} ${source})
    math(EXPR batch "${count} / 10")
    set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${directory}_${batch})
  endforeach()
endfunction()

# tracefold_folder(NAME [PUBLIC] HEADER target USES target... [SOURCES glob...]): compiles the current folder into the
# library. PUBLIC makes its headers visible to the library's users in the build folder.
function(tracefold_folder name)
  cmake_parse_arguments(PARSE_ARGV 1 folder "PUBLIC" "HEADER" "USES;SOURCES")
  if(NOT folder_SOURCES)
    set(folder_SOURCES *.cpp)
  endif()
  set(headers ${PROJECT_BINARY_DIR}/include/${name})
  file(MAKE_DIRECTORY ${headers}/tracefold)
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR} ${headers}/tracefold/${name} SYMBOLIC)

  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${folder_SOURCES})
  add_library(tracefold_${name} OBJECT ${sources})
  target_include_directories(tracefold_${name} PUBLIC ${headers})
  target_link_libraries(tracefold_${name} PRIVATE tracefold_options PUBLIC ${folder_USES})
  target_precompile_headers(tracefold_${name} REUSE_FROM ${folder_HEADER})
  tracefold_batch(tracefold_${name})

  target_link_libraries(tracefold PRIVATE tracefold_${name})
  if(folder_PUBLIC)
    target_include_directories(tracefold PUBLIC $<BUILD_INTERFACE:${headers}>)
  endif()
endfunction()

# tracefold_choose_cpu(FOLDER FILE): compiles the folder in a build with the runtime, and the file in one without.
function(tracefold_choose_cpu folder left_out)
  if(NOT TRACEFOLD_RUNTIME)
    file(GLOB left_out ${folder}/*.cpp)
  endif()
  set_source_files_properties(${left_out} PROPERTIES HEADER_FILE_ONLY ON)
endfunction()
