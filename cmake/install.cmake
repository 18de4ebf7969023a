# What cmake --install, CPack and the wheel hold.

include(CMakePackageConfigHelpers)

# The installed files look for libraries beside themselves, and then where the build found them.
file(RELATIVE_PATH libraries /${CMAKE_INSTALL_BINDIR} /${CMAKE_INSTALL_LIBDIR})
set_property(TARGET tracefold_cli APPEND PROPERTY INSTALL_RPATH $ORIGIN/${libraries})
set_property(TARGET tracefold APPEND PROPERTY INSTALL_RPATH $ORIGIN)
if(NOT (SKBUILD AND TRACEFOLD_TORCH_IS_WHEEL))
  set_target_properties(tracefold tracefold_cli PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
endif()

set(package ${CMAKE_INSTALL_LIBDIR}/cmake/tracefold)
if(SKBUILD)
  # A wheel cannot hold a link, and would get a second copy. This empty library brings in the real one.
  install(TARGETS tracefold EXPORT tracefold LIBRARY NAMELINK_SKIP INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
  add_library(tracefold_unversioned MODULE ${PROJECT_BINARY_DIR}/tracefold_aten_header.cpp)
  target_link_libraries(tracefold_unversioned PRIVATE tracefold)
  set_target_properties(tracefold_unversioned PROPERTIES OUTPUT_NAME tracefold LIBRARY_OUTPUT_DIRECTORY unversioned
                        INSTALL_RPATH "$ORIGIN;$ORIGIN/../../torch/lib")
  install(TARGETS tracefold_unversioned DESTINATION ${CMAKE_INSTALL_LIBDIR})
else()
  install(TARGETS tracefold EXPORT tracefold INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
endif()
install(TARGETS tracefold_cli)
install(DIRECTORY include/ TYPE INCLUDE)
file(STRINGS cmake/installed_headers.txt headers REGEX "^[^#]")
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS cmake/installed_headers.txt)
foreach(header IN LISTS headers)
  cmake_path(GET header PARENT_PATH folder)
  install(FILES ${header} DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/tracefold/${folder})
endforeach()
install(FILES docs/config.schema.json DESTINATION ${CMAKE_INSTALL_DATADIR}/tracefold)
install(EXPORT tracefold NAMESPACE tracefold:: FILE tracefold-targets.cmake DESTINATION ${package})

configure_file(cmake/tracefold-config.cmake.in tracefold-config.cmake @ONLY)

# A program that was written for an earlier release of the same major version still compiles.
write_basic_package_version_file(tracefold-config-version.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${PROJECT_BINARY_DIR}/tracefold-config.cmake ${PROJECT_BINARY_DIR}/tracefold-config-version.cmake
              cmake/wheels_torch.cmake DESTINATION ${package})

# With this, the build folder is a package too.
export(EXPORT tracefold NAMESPACE tracefold:: FILE tracefold-targets.cmake)

if(PROJECT_IS_TOP_LEVEL)
  set(CPACK_GENERATOR TGZ)
  set(CPACK_SYSTEM_NAME torch${Torch_VERSION}-${CMAKE_SYSTEM_NAME}-${CMAKE_SYSTEM_PROCESSOR})
  include(CPack)
endif()
