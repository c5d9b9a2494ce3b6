# torchtext's fault in miniature: the bare name re2, where the site's RE2 is static and needs abseil.
cmake_minimum_required(VERSION 3.18)
project(minitext CXX)
set(CMAKE_CXX_STANDARD 14)

add_library(_minitext MODULE module.cpp)
set_target_properties(_minitext PROPERTIES PREFIX "")
target_include_directories(_minitext PRIVATE "${Python_INCLUDE_DIR}")
target_link_libraries(_minitext re2)
install(TARGETS _minitext DESTINATION .)
