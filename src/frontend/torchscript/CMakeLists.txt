# The bridge fits one build of PyTorch, so it is installed twice: as source, for `import torch_glow`
# to build beside any PyTorch, and ready-made if the installing environment already has one.
set(root ${PROJECT_SOURCE_DIR}/src)
install(DIRECTORY ${root}/ DESTINATION torch_glow/src FILES_MATCHING PATTERN *.h)
install(DIRECTORY ${root}/frontend/torchscript DESTINATION torch_glow/src/frontend
        PATTERN CMakeLists.txt EXCLUDE)
install(DIRECTORY ${AFTERGLOW_JSON_INCLUDE}/nlohmann DESTINATION torch_glow/src)

# -E sees past pip's build isolation, which works by environment variables.
execute_process(COMMAND ${Python_EXECUTABLE} -E -c "import torch; print(torch.__file__)"
                OUTPUT_VARIABLE torch_file OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
if(NOT torch_file)
  message(STATUS "No PyTorch here: torch_glow will build its bridge when it is first imported")
  return()
endif()

set(script ${PROJECT_SOURCE_DIR}/python/torch_glow/_build.py)
set(bridge ${CMAKE_CURRENT_BINARY_DIR}/bridge)
file(MAKE_DIRECTORY ${bridge})
file(GLOB_RECURSE inputs CONFIGURE_DEPENDS *.cpp ${root}/*.h)
add_custom_command(
  OUTPUT ${bridge}/built_for.txt
  COMMAND ${CMAKE_COMMAND} -E env CXX=${CMAKE_CXX_COMPILER} ${Python_EXECUTABLE} -E ${script} ${root}
          --core $<TARGET_FILE:afterglow_core> --out ${bridge} --flag=-idirafter${AFTERGLOW_JSON_INCLUDE}
  DEPENDS ${inputs} ${script} ${torch_file}
  COMMENT "Building the bridge to libtorch"
  VERBATIM USES_TERMINAL)
add_custom_target(afterglow_bridge ALL DEPENDS ${bridge}/built_for.txt)
add_dependencies(afterglow_bridge afterglow_core)
install(DIRECTORY ${bridge} DESTINATION torch_glow)
