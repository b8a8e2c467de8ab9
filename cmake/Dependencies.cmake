set(AFTERGLOW_OLDEST_LLVM 19)
set(AFTERGLOW_NEWEST_LLVM 22)
set(install_hint
    "On Debian or Ubuntu, run\n"
    "  sudo apt-get install llvm-${AFTERGLOW_NEWEST_LLVM}-dev libfmt-dev libprotozero-dev libxxhash-dev nlohmann-json3-dev zlib1g-dev libzstd-dev\n"
    "(any LLVM from ${AFTERGLOW_OLDEST_LLVM} to ${AFTERGLOW_NEWEST_LLVM} will do). With conda, run\n"
    "  conda install -c conda-forge llvmdev=${AFTERGLOW_NEWEST_LLVM} fmt nlohmann_json protozero xxhash zlib zstd")

find_package(Threads REQUIRED)

set(AFTERGLOW_HEADER_LIBRARIES)
function(afterglow_find_header variable header)
  find_path(${variable} ${header} HINTS $ENV{CONDA_PREFIX}/include)
  if(NOT ${variable})
    message(FATAL_ERROR "Afterglow needs ${header}. " ${install_hint})
  endif()
  set(AFTERGLOW_HEADER_LIBRARIES ${AFTERGLOW_HEADER_LIBRARIES} ${${variable}} PARENT_SCOPE)
endfunction()

afterglow_find_header(AFTERGLOW_FMT_INCLUDE fmt/format.h)
afterglow_find_header(AFTERGLOW_JSON_INCLUDE nlohmann/json.hpp)
afterglow_find_header(AFTERGLOW_PROTOZERO_INCLUDE protozero/varint.hpp)
afterglow_find_header(AFTERGLOW_XXHASH_INCLUDE xxhash.h)

execute_process(COMMAND ${CMAKE_CXX_COMPILER} -print-file-name=libstdc++.a
                OUTPUT_VARIABLE static_libstdcxx OUTPUT_STRIP_TRAILING_WHITESPACE)
if(AFTERGLOW_RUNTIME AND NOT IS_ABSOLUTE "${static_libstdcxx}")
  message(WARNING "The small runtime is left out, as there is no libstdc++.a. On Fedora and RHEL, "
                  "that is in the package libstdc++-static.")
  set(AFTERGLOW_RUNTIME OFF)
endif()
if(NOT AFTERGLOW_COMPILER)
  return()
endif()

find_package(ZLIB QUIET)
if(NOT ZLIB_FOUND)
  message(FATAL_ERROR "Afterglow needs zlib. " ${install_hint})
endif()

# A portable wheel takes it header-only, as the process may have another libfmt of the same name. That
# is slower to build.
set(AFTERGLOW_FMT fmt::fmt CACHE STRING "fmt::fmt or fmt::fmt-header-only")
find_package(fmt 9 CONFIG QUIET)
if(NOT fmt_FOUND)
  message(FATAL_ERROR "Afterglow needs the fmt library, 9 or newer. " ${install_hint})
endif()

# LLVM's package accepts only its exact version, so each is tried in turn, newest first.
foreach(major RANGE ${AFTERGLOW_NEWEST_LLVM} ${AFTERGLOW_OLDEST_LLVM} -1)
  set(given_llvm_dir "${LLVM_DIR}")
  find_package(LLVM ${major}.1 CONFIG QUIET HINTS ${given_llvm_dir} /usr/lib/llvm-${major}
               $ENV{CONDA_PREFIX})
  if(LLVM_FOUND)
    break()
  endif()
  set(LLVM_DIR "${given_llvm_dir}" CACHE PATH "The folder that holds LLVMConfig.cmake" FORCE)
endforeach()
if(NOT LLVM_FOUND)
  message(FATAL_ERROR "Afterglow needs LLVM's development files. " ${install_hint})
endif()
message(STATUS "Using LLVM ${LLVM_PACKAGE_VERSION} from ${LLVM_DIR}")

llvm_map_components_to_libnames(AFTERGLOW_LLVM_LIBRARIES scalaropts object x86codegen x86desc x86info
                                aarch64codegen aarch64desc aarch64info)
