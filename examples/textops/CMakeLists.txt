# A real torch op library with torchtext's habits: C++14, and bare link names in a subfolder.
cmake_minimum_required(VERSION 3.18)
project(textops CXX)
set(CMAKE_CXX_STANDARD 14)
find_library(C10 c10 PATHS "${TORCH_INSTALL_PREFIX}/lib" REQUIRED)
find_library(TORCH_CPU torch_cpu PATHS "${TORCH_INSTALL_PREFIX}/lib" REQUIRED)
add_subdirectory(csrc)
