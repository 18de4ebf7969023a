# One target a folder. A folder's headers are reached as <tracefold/FOLDER/...> through a link that only its target
# exports, so including a folder that is not listed under USES does not compile.

add_library(tracefold_options INTERFACE)
target_link_libraries(tracefold_options INTERFACE torch ${TRACEFOLD_FMT} OpenMP::OpenMP_CXX)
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

# tracefold_folder(NAME [PUBLIC] HEADER target USES target... [SOURCES glob...]): compiles the current folder into the
# library. PUBLIC makes its headers visible to the library's users, and installs them.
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

  target_link_libraries(tracefold PRIVATE tracefold_${name})
  if(folder_PUBLIC)
    target_include_directories(tracefold PUBLIC $<BUILD_INTERFACE:${headers}>)
    install(DIRECTORY ./ DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/tracefold/${name} FILES_MATCHING PATTERN *.h)
  endif()
endfunction()
