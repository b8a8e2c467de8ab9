# The libraries, the C API's headers, and what CMake and pkg-config read. In a wheel they lie inside
# the Python package.
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

if(AFTERGLOW_PYTHON)
  set(library_folder afterglow)
  set(include_folder afterglow/include)
  set(package_folder afterglow/cmake)
  set(search_flag " -Wl,-rpath,\${libdir}") # the system's loader does not look there
  install(TARGETS afterglow_core LIBRARY DESTINATION afterglow)
  if(AFTERGLOW_LICENSES) # of what a portable wheel contains
    install(DIRECTORY ${AFTERGLOW_LICENSES}/ DESTINATION ${SKBUILD_METADATA_DIR}/licenses)
  endif()
  get_target_property(fmt_kind ${AFTERGLOW_FMT} TYPE)
  if(fmt_kind STREQUAL SHARED_LIBRARY)
    get_target_property(fmt_library fmt::fmt LOCATION)
    install(FILES ${fmt_library} DESTINATION afterglow RENAME $<TARGET_SONAME_FILE_NAME:fmt::fmt>)
  endif()
else()
  set(library_folder ${CMAKE_INSTALL_LIBDIR})
  set(include_folder ${CMAKE_INSTALL_INCLUDEDIR})
  set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/afterglow)
endif()

install(DIRECTORY include/afterglow DESTINATION ${include_folder})
configure_package_config_file(cmake/afterglowConfig.cmake.in afterglowConfig.cmake
  INSTALL_DESTINATION ${package_folder} PATH_VARS library_folder include_folder)
write_basic_package_version_file(afterglowConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/afterglowConfig.cmake
        ${PROJECT_BINARY_DIR}/afterglowConfigVersion.cmake DESTINATION ${package_folder})

function(afterglow_install library summary)
  # Relative, so that the installation can move.
  foreach(folder library_folder include_folder)
    cmake_path(ABSOLUTE_PATH ${folder} BASE_DIRECTORY ${CMAKE_INSTALL_PREFIX} OUTPUT_VARIABLE whole_${folder})
  endforeach()
  file(RELATIVE_PATH headers ${whole_library_folder} ${whole_include_folder})
  configure_file(cmake/afterglow.pc.in ${library}.pc @ONLY)
  install(FILES ${PROJECT_BINARY_DIR}/${library}.pc DESTINATION ${library_folder}/pkgconfig)
  install(TARGETS ${library} ${ARGN} DESTINATION ${library_folder})
endfunction()

if(AFTERGLOW_COMPILER)
  afterglow_install(afterglow "Compiles and runs models on CPUs")
endif()
if(AFTERGLOW_RUNTIME)
  afterglow_install(afterglow_runtime "Runs compiled models on CPUs" afterglow_runtime_static)
endif()
