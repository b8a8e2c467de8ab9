# libafterglow_runtime: the layers that run a compiled model, as one object that needs only the C
# library and the C compiler's unwinder. It has its own hidden copy of what it uses of libstdc++,
# which is safe because nothing but C crosses its boundary. So it can go into a bundle. The unwinder
# is left out because a static program tells only the system's where its frames are.
set(sources)
foreach(layer base platform runtime serving image generate c_api)
  file(GLOB own CONFIGURE_DEPENDS ${layer}/*.c ${layer}/*.cpp)
  list(APPEND sources ${own})
endforeach()
list(FILTER sources EXCLUDE REGEX "/c_api/compiler.cpp$")

add_library(runtime_parts OBJECT ${sources} ${CMAKE_CURRENT_LIST_DIR}/thread_functions.c)
set_target_properties(runtime_parts PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
target_link_libraries(runtime_parts PRIVATE afterglow_headers)
# Locales and iostreams would be larger than all the rest.
target_compile_definitions(runtime_parts PRIVATE FMT_HEADER_ONLY FMT_USE_LOCALE=0
                           FMT_STATIC_THOUSANDS_SEPARATOR=',' JSON_NO_IO)
target_compile_options(runtime_parts PRIVATE -O2 -fno-inline-functions -ffunction-sections -fdata-sections)

# The linker keeps what the header's functions need.
set(header ${PROJECT_SOURCE_DIR}/include/afterglow/afterglow.h)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${header})
file(READ ${header} declarations)
string(REGEX MATCHALL "afterglow_[a-z_]+\\(" roots "${declarations}")
list(TRANSFORM roots REPLACE "(.+)\\(" "-Wl,--require-defined=\\1")
list(APPEND roots -Wl,--require-defined=thread_functions)

set(object ${CMAKE_CURRENT_BINARY_DIR}/afterglow_runtime.o)
add_custom_command(
  OUTPUT ${object}
  COMMAND ${CMAKE_CXX_COMPILER} -r -nostdlib -Wl,--gc-sections,--force-group-allocation ${roots}
          $<TARGET_OBJECTS:runtime_parts> -Wl,-Bstatic -lstdc++ -lgcc -o ${object}
  COMMAND ${CMAKE_OBJCOPY} --wildcard --weaken-symbol=_Z* ${object} # unique symbols cannot be hidden
  COMMAND ${CMAKE_OBJCOPY} --wildcard --keep-global-symbol=afterglow_* ${object}
  COMMAND ${CMAKE_OBJCOPY} --strip-unneeded ${object}
  DEPENDS runtime_parts $<TARGET_OBJECTS:runtime_parts>
  COMMENT "Linking the runtime into one object"
  COMMAND_EXPAND_LISTS VERBATIM)
add_custom_target(runtime_object DEPENDS ${object})

add_library(afterglow_runtime SHARED ${object})
add_library(afterglow_runtime_static STATIC ${object})
add_dependencies(afterglow_runtime runtime_object)
add_dependencies(afterglow_runtime_static runtime_object)
set_target_properties(afterglow_runtime afterglow_runtime_static
                      PROPERTIES OUTPUT_NAME afterglow_runtime LINKER_LANGUAGE C)
target_link_libraries(afterglow_runtime PRIVATE Threads::Threads m)
target_link_options(afterglow_runtime PRIVATE -static-libgcc LINKER:-z,defs,--strip-all)
afterglow_exports(afterglow_runtime c_api)
