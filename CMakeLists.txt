cmake_minimum_required(VERSION 3.25)
file(STRINGS include/afterglow/afterglow.h version REGEX "define AFTERGLOW_VERSION ")
string(REGEX MATCH "[0-9.]+" version "${version}")
project(afterglow VERSION ${version} LANGUAGES C CXX) # LLVM's package runs C checks

include(CMakeDependentOption)
option(AFTERGLOW_COMPILER "Build libafterglow, which needs LLVM" ON)
option(AFTERGLOW_RUNTIME "Build libafterglow_runtime, which runs compiled files and bundles" ON)
cmake_dependent_option(AFTERGLOW_PYTHON "Build the Python packages" ON AFTERGLOW_COMPILER OFF)
cmake_dependent_option(AFTERGLOW_TESTS "Build the C++ tests" OFF AFTERGLOW_COMPILER OFF)
option(CMAKE_UNITY_BUILD "Compile each layer as one file" ON)
set(AFTERGLOW_SANITIZERS "" CACHE STRING "The value of -fsanitize=, such as address,undefined")

if(NOT CMAKE_SYSTEM_NAME STREQUAL "Linux" OR NOT CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|aarch64)$")
  message(FATAL_ERROR "Afterglow runs on Linux only, on x86-64 and AArch64")
endif()

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_UNITY_BUILD_BATCH_SIZE 0)

find_program(CCACHE ccache)
if(CCACHE AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
  set(CMAKE_CXX_COMPILER_LAUNCHER ${CCACHE})
endif()

include(cmake/Dependencies.cmake)
include(cmake/Exports.cmake)

# Designated initialisers leave fields out on purpose.
add_compile_options(-Wall -Wextra -Wno-missing-field-initializers -fno-semantic-interposition)
if(AFTERGLOW_SANITIZERS)
  add_compile_options(-fsanitize=${AFTERGLOW_SANITIZERS} -fno-sanitize-recover=all
                      -fno-omit-frame-pointer -D_GLIBCXX_ASSERTIONS)
  add_link_options(-fsanitize=${AFTERGLOW_SANITIZERS})
endif()

add_subdirectory(src)
include(cmake/Install.cmake)
if(AFTERGLOW_TESTS)
  enable_testing()
  add_subdirectory(tests/cpp)
endif()
