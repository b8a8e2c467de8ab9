# Links a shared library so that it shows only the symbols of cmake/INTERFACE.map.
function(afterglow_exports library interface)
  set(map ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/${interface}.map)
  set_target_properties(${library} PROPERTIES LINK_DEPENDS ${map} INSTALL_RPATH $ORIGIN)
  target_link_options(
    ${library} PRIVATE LINKER:--version-script=${map},--gc-sections,--as-needed
    LINKER:--build-id=sha1 # caches tell builds apart by it
    LINKER:-z,nodelete) # idle workers wait inside the library, so dlclose must leave it mapped
  if(interface STREQUAL c_api)
    # The C API only ever grows, so this stays.
    set_target_properties(${library} PROPERTIES SOVERSION 1)
  endif()
endfunction()
