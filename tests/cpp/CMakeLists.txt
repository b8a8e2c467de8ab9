find_package(GTest REQUIRED)
include(GoogleTest)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(afterglow_tests ${sources})
target_link_libraries(afterglow_tests PRIVATE afterglow afterglow_core GTest::gmock GTest::gtest_main)
set_target_properties(afterglow_tests PROPERTIES UNITY_BUILD OFF)
target_compile_options(afterglow_tests PRIVATE -O0) # they build faster, and the library does the work
set_source_files_properties(support.cpp PROPERTIES COMPILE_DEFINITIONS
                            AFTERGLOW_TEST_CACHE="${CMAKE_CURRENT_BINARY_DIR}/code_cache")
gtest_discover_tests(afterglow_tests NO_PRETTY_VALUES DISCOVERY_MODE PRE_TEST)
