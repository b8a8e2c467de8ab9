cmake_minimum_required(VERSION 3.16)
project(run_model CXX)

find_package(afterglow REQUIRED)
add_executable(run_model run_model.cpp)
target_compile_features(run_model PRIVATE cxx_std_17)
target_link_libraries(run_model PRIVATE afterglow::afterglow)
