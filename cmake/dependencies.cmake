# Finds the libraries that tracefold needs.

if(TRACEFOLD_PYTHON)
  include(cmake/users_torch.cmake)
else()
  find_package(Torch 2.8 REQUIRED)
endif()

# A second OpenMP in the process would have threads of its own, so that of PyTorch's wheel is linked in its place.
find_package(OpenMP REQUIRED)
file(GLOB wheels_openmp ${TORCH_INSTALL_PREFIX}/lib/libgomp*.so*)
if(TRACEFOLD_TORCH_IS_WHEEL AND wheels_openmp)
  set_property(TARGET OpenMP::OpenMP_CXX PROPERTY INTERFACE_LINK_LIBRARIES ${wheels_openmp})
endif()

# PyTorch's own builds bring fmt's headers without its library, and no other version may be mixed with them.
if(EXISTS ${TORCH_INSTALL_PREFIX}/include/fmt AND NOT EXISTS ${TORCH_INSTALL_PREFIX}/lib/cmake/fmt)
  set(TRACEFOLD_FMT_DEFINITIONS FMT_HEADER_ONLY)
else()
  find_package(fmt REQUIRED)
  set(TRACEFOLD_FMT fmt::fmt)
endif()

# Room for a burst of new connections, and fewer wake-ups of the idle ones' threads.
set(httplib_settings CPPHTTPLIB_LISTEN_BACKLOG=4096 CPPHTTPLIB_KEEPALIVE_TIMEOUT_CHECK_INTERVAL_USECOND=200000)

if(TRACEFOLD_CARRY)
  enable_language(C)
  include(cmake/carried.cmake)
  tracefold_carry_highway()
  tracefold_carry_the_rest()
else()
  find_package(nlohmann_json REQUIRED)
  find_package(CLI11 REQUIRED)
  # Its CMake package would bring in TLS and compression, which a proxy in front does better.
  find_path(HTTPLIB_INCLUDE_DIR httplib.h REQUIRED)
  add_library(tracefold_httplib INTERFACE IMPORTED)
  target_include_directories(tracefold_httplib INTERFACE ${HTTPLIB_INCLUDE_DIR})
  target_compile_definitions(tracefold_httplib INTERFACE ${httplib_settings})
  find_package(ZLIB REQUIRED)
  # Either zlib's own minizip or minizip-ng, which have no CMake package in common.
  find_path(MINIZIP_INCLUDE_DIR unzip.h PATH_SUFFIXES minizip REQUIRED)
  find_library(MINIZIP_LIBRARY minizip REQUIRED)
  add_library(tracefold_minizip INTERFACE IMPORTED)
  target_include_directories(tracefold_minizip INTERFACE ${MINIZIP_INCLUDE_DIR})
  target_link_libraries(tracefold_minizip INTERFACE ${MINIZIP_LIBRARY})
  if(TRACEFOLD_RUNTIME)
    find_package(hwy REQUIRED)
  endif()
endif()
