# What cmake --install, CPack and the wheel hold.

include(CMakePackageConfigHelpers)

# The installed files look for libraries beside themselves, and then where the build found them.
file(RELATIVE_PATH libraries /${CMAKE_INSTALL_BINDIR} /${CMAKE_INSTALL_LIBDIR})
set_property(TARGET tracefold_cli APPEND PROPERTY INSTALL_RPATH $ORIGIN/${libraries})
set_property(TARGET tracefold APPEND PROPERTY INSTALL_RPATH $ORIGIN)
set_target_properties(tracefold tracefold_cli PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)

set(package ${CMAKE_INSTALL_LIBDIR}/cmake/tracefold)
install(TARGETS tracefold EXPORT tracefold INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(TARGETS tracefold_cli)
install(DIRECTORY include/ TYPE INCLUDE)
install(FILES docs/config.schema.json DESTINATION ${CMAKE_INSTALL_DATADIR}/tracefold)
install(EXPORT tracefold NAMESPACE tracefold:: FILE tracefold-targets.cmake DESTINATION ${package})

configure_file(cmake/tracefold-config.cmake.in tracefold-config.cmake @ONLY)
write_basic_package_version_file(tracefold-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/tracefold-config.cmake ${PROJECT_BINARY_DIR}/tracefold-config-version.cmake
        DESTINATION ${package})

if(PROJECT_IS_TOP_LEVEL)
  set(CPACK_GENERATOR TGZ)
  set(CPACK_SYSTEM_NAME torch${Torch_VERSION}-${CMAKE_SYSTEM_NAME}-${CMAKE_SYSTEM_PROCESSOR})
  include(CPack)
endif()
