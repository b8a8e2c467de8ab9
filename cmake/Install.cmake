# The library, the C API's headers, and what find_package(afterglow) reads. In a wheel they lie inside
# the Python package.
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

if(AFTERGLOW_PYTHON)
  set(library_folder afterglow)
  set(include_folder afterglow/include)
  set(package_folder afterglow/cmake)
else()
  set(library_folder ${CMAKE_INSTALL_LIBDIR})
  set(include_folder ${CMAKE_INSTALL_INCLUDEDIR})
  set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/afterglow)
endif()

configure_package_config_file(
  ${CMAKE_CURRENT_LIST_DIR}/afterglowConfig.cmake.in afterglowConfig.cmake
  INSTALL_DESTINATION ${package_folder} PATH_VARS library_folder include_folder)
install(TARGETS afterglow LIBRARY DESTINATION ${library_folder})
install(DIRECTORY ${PROJECT_SOURCE_DIR}/include/afterglow DESTINATION ${include_folder})
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/afterglowConfig.cmake DESTINATION ${package_folder})
