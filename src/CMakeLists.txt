add_library(afterglow_headers INTERFACE)
target_include_directories(afterglow_headers INTERFACE ${CMAKE_CURRENT_SOURCE_DIR}
                           ${PROJECT_SOURCE_DIR}/include)
target_include_directories(afterglow_headers SYSTEM INTERFACE ${AFTERGLOW_HEADER_LIBRARIES})

set_source_files_properties(platform/imports.c PROPERTIES COMPILE_DEFINITIONS _GNU_SOURCE) # sincos

if(AFTERGLOW_RUNTIME)
  include(${PROJECT_SOURCE_DIR}/cmake/Runtime.cmake)
endif()
if(NOT AFTERGLOW_COMPILER)
  return()
endif()

# Python, the bridge and the tests call its C++, which is private. Without them it is only a part of
# libafterglow.
if(AFTERGLOW_PYTHON OR AFTERGLOW_TESTS)
  add_library(afterglow_core SHARED)
  afterglow_exports(afterglow_core core)
else()
  add_library(afterglow_core STATIC)
endif()
# LLVM is linked statically and hidden, because Triton and Numba load their own into the process.
target_link_libraries(afterglow_core PUBLIC afterglow_headers ${AFTERGLOW_FMT}
                      PRIVATE Threads::Threads ZLIB::ZLIB ${CMAKE_DL_LIBS} ${AFTERGLOW_LLVM_LIBRARIES})

add_library(afterglow SHARED)
target_link_libraries(afterglow PRIVATE afterglow_core)
afterglow_exports(afterglow c_api)

# The layers, each with those that it may use. tests/python/repo/test_layering.py holds the includes to this.
# Each is one translation unit, which takes a third of the time: most of a file's goes to headers and
# templates that its neighbours have too. The same test keeps their private names apart.
function(afterglow_layer folder)
  cmake_parse_arguments(PARSE_ARGV 1 layer "" "IN" USES)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${folder}/*.cpp)
  list(FILTER sources EXCLUDE REGEX "/no_compiler.cpp$")
  cmake_path(GET folder FILENAME name)
  add_library(layer_${name} OBJECT ${sources})
  target_link_libraries(layer_${name} PRIVATE afterglow_headers ${AFTERGLOW_FMT} ZLIB::ZLIB)
  if(NOT layer_IN)
    set(layer_IN afterglow_core)
  endif()
  target_sources(${layer_IN} PRIVATE $<TARGET_OBJECTS:layer_${name}>)
endfunction()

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
afterglow_layer(c_api IN afterglow USES driver frontend/onnx)
afterglow_layer(bundle USES driver)

# Their private names would hide others': Value, and the builders'.
set_source_files_properties(compiler/peak.cpp graph/op.cpp kernels/accesses.cpp kernels/group.cpp
                            kernels/strips.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

target_sources(layer_platform PRIVATE platform/cpu_features.c platform/imports.c)
target_sources(layer_runtime PRIVATE runtime/scheduler.c)
target_include_directories(layer_codegen SYSTEM PRIVATE ${LLVM_INCLUDE_DIRS})

# GCC takes moving a variant for reading its other alternatives.
foreach(layer loops onnx)
  target_compile_options(layer_${layer} PRIVATE $<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized>)
endforeach()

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
afterglow_embed(bundle_api ${PROJECT_SOURCE_DIR}/include/afterglow/afterglow.h)
afterglow_embed(bundle_float16 bundle/float16.c)
configure_file(bundle/texts.h.in generated/bundle_texts.h @ONLY)
target_include_directories(layer_bundle PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/generated)

if(AFTERGLOW_PYTHON)
  find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module
               OPTIONAL_COMPONENTS Development.SABIModule)
  add_subdirectory(python)
  add_subdirectory(frontend/torchscript)
endif()
