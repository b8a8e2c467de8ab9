execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir COMMAND_ERROR_IS_FATAL ANY
                OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)
execute_process(COMMAND ${Python_EXECUTABLE} -c
                "import importlib.metadata as m; print(m.distribution('apache-tvm-ffi').locate_file('tvm_ffi/include'))"
                COMMAND_ERROR_IS_FATAL ANY OUTPUT_VARIABLE dlpack_include OUTPUT_STRIP_TRAILING_WHITESPACE)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
nanobind_add_module(_core STABLE_ABI NB_SUPPRESS_WARNINGS NB_DOMAIN afterglow ${sources})
get_target_property(nanobind_library _core LINK_LIBRARIES)
set_target_properties(${nanobind_library} PROPERTIES UNITY_BUILD OFF) # its files are not ours
target_include_directories(_core SYSTEM PRIVATE ${dlpack_include})
target_link_libraries(_core PRIVATE afterglow_core)
set_target_properties(_core PROPERTIES INSTALL_RPATH $ORIGIN
                      UNITY_BUILD_BATCH_SIZE 7) # it comes last, and one piece would leave cores idle
install(TARGETS _core LIBRARY DESTINATION afterglow)
