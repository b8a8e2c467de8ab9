# The bridge fits one build of PyTorch, so it is installed as source. `import torch_glow` builds it.
set(root ${PROJECT_SOURCE_DIR}/src)
install(DIRECTORY ${root}/ DESTINATION torch_glow/src FILES_MATCHING PATTERN *.h)
install(DIRECTORY ${root}/frontend/torchscript DESTINATION torch_glow/src/frontend
        PATTERN CMakeLists.txt EXCLUDE)
install(DIRECTORY ${AFTERGLOW_JSON_INCLUDE}/nlohmann DESTINATION torch_glow/src)
