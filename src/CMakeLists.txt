# The layers, each with those that it may use. tests/python/repo/test_layering.py holds the includes to this.
function(afterglow_layer folder)
  cmake_parse_arguments(PARSE_ARGV 1 layer "" "" USES)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${folder}/*.cpp)
  cmake_path(GET folder FILENAME name)
  add_library(afterglow_${name} OBJECT ${sources})
  target_link_libraries(afterglow_${name} PRIVATE afterglow_headers)
  target_link_libraries(afterglow PRIVATE afterglow_${name})
endfunction()

add_library(afterglow_headers INTERFACE)
target_include_directories(afterglow_headers INTERFACE ${CMAKE_CURRENT_SOURCE_DIR}
                           ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(afterglow_headers INTERFACE fmt::fmt)

add_library(afterglow SHARED)
target_link_libraries(afterglow PUBLIC afterglow_headers PRIVATE Threads::Threads ${CMAKE_DL_LIBS})

afterglow_layer(base)
afterglow_layer(platform USES base)
afterglow_layer(target USES platform)
afterglow_layer(runtime USES platform)
afterglow_layer(graph USES base)
afterglow_layer(frontend/aten USES graph)
afterglow_layer(interpreter USES graph)
afterglow_layer(passes USES graph interpreter target)
afterglow_layer(quantize USES graph target)
afterglow_layer(lower USES interpreter quantize)
afterglow_layer(loops USES target)
afterglow_layer(kernels USES graph loops)
afterglow_layer(schedule USES kernels runtime)
afterglow_layer(codegen USES loops)
afterglow_layer(compiler USES codegen lower passes runtime schedule)
afterglow_layer(storage USES graph platform)
afterglow_layer(frontend/onnx USES frontend/aten passes storage)
afterglow_layer(serving USES runtime)
afterglow_layer(image USES serving)
afterglow_layer(generate USES serving target)
afterglow_layer(driver USES compiler generate image storage)
afterglow_layer(c_api USES driver frontend/onnx)
afterglow_layer(bundle USES driver)

target_sources(afterglow_platform PRIVATE platform/cpu_features.c platform/imports.c)
target_sources(afterglow_runtime PRIVATE runtime/scheduler.c)

# GCC takes moving a variant for reading its other alternatives.
target_compile_options(afterglow_loops PRIVATE $<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized>)

target_include_directories(afterglow_base SYSTEM PRIVATE ${AFTERGLOW_XXHASH_INCLUDE})
target_include_directories(afterglow_compiler SYSTEM PRIVATE ${AFTERGLOW_JSON_INCLUDE})
target_include_directories(afterglow_storage SYSTEM PRIVATE ${AFTERGLOW_JSON_INCLUDE})
target_include_directories(afterglow_generate SYSTEM PRIVATE ${AFTERGLOW_JSON_INCLUDE})
target_include_directories(afterglow_onnx SYSTEM PRIVATE ${AFTERGLOW_JSON_INCLUDE}
                           ${AFTERGLOW_PROTOZERO_INCLUDE})
target_include_directories(afterglow_image SYSTEM PRIVATE ${AFTERGLOW_PROTOZERO_INCLUDE})
target_link_libraries(afterglow_storage PRIVATE ZLIB::ZLIB)
target_link_libraries(afterglow PRIVATE ZLIB::ZLIB)

# Joins C files into the text that goes into bundles.
function(afterglow_embed variable)
  foreach(path ${ARGN})
    file(READ ${path} part)
    string(REGEX REPLACE "#include \"[^\n]*\n" "" part "${part}")
    string(APPEND text "${part}")
  endforeach()
  set(${variable} "${text}" PARENT_SCOPE)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${ARGN})
endfunction()

afterglow_embed(bundle_types bundle/types.h)
afterglow_embed(bundle_runtime platform/embedded.h platform/cpu_features.h platform/cpu_features.c
                platform/relax.h runtime/scheduler.h runtime/scheduler.c bundle/runtime.c)
afterglow_embed(bundle_float16 bundle/float16.c)
configure_file(bundle/texts.h.in generated/bundle_texts.h @ONLY)
target_include_directories(afterglow_bundle PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/generated)

# LLVM is linked statically and hidden, because Triton and Numba load their own into the process.
target_include_directories(afterglow_codegen SYSTEM PRIVATE ${LLVM_INCLUDE_DIRS})
target_link_libraries(afterglow PRIVATE ${AFTERGLOW_LLVM_LIBRARIES})
set(exports ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
target_link_options(afterglow PRIVATE LINKER:--version-script=${exports},--gc-sections,--as-needed)
set_target_properties(afterglow PROPERTIES LINK_DEPENDS ${exports})

# Caches tell builds apart by this hash of the library's contents.
target_link_options(afterglow PRIVATE LINKER:--build-id=sha1)
# Idle workers wait inside the library, so dlclose must leave it mapped.
target_link_options(afterglow PRIVATE LINKER:-z,nodelete)

include(${PROJECT_SOURCE_DIR}/cmake/Install.cmake)

if(AFTERGLOW_PYTHON)
  find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
  set_target_properties(afterglow PROPERTIES INSTALL_RPATH $ORIGIN)
  # A shared fmt travels with the wheel. Header-only, it would triple the time of a build.
  get_target_property(fmt_kind fmt::fmt TYPE)
  if(fmt_kind STREQUAL SHARED_LIBRARY)
    get_target_property(fmt_library fmt::fmt LOCATION)
    install(FILES ${fmt_library} DESTINATION afterglow RENAME $<TARGET_SONAME_FILE_NAME:fmt::fmt>)
  endif()
  add_subdirectory(python)
  add_subdirectory(frontend/torchscript)
endif()
