execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir COMMAND_ERROR_IS_FATAL ANY
                OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

nanobind_add_module(_core NB_SUPPRESS_WARNINGS NB_DOMAIN afterglow
                    dlpack.cpp executable.cpp importer.cpp model.cpp module.cpp options.cpp
                    report.cpp sizes.cpp)
target_link_libraries(_core PRIVATE afterglow)
set_target_properties(_core PROPERTIES INSTALL_RPATH $ORIGIN)
install(TARGETS _core LIBRARY DESTINATION afterglow)
