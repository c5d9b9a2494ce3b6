add_library(textops SHARED ops.cpp)
target_include_directories(textops PRIVATE "${TORCH_INSTALL_PREFIX}/include")
target_link_libraries(textops ${C10} ${TORCH_CPU} re2 double-conversion sentencepiece sentencepiece_train utf8proc)
install(TARGETS textops LIBRARY DESTINATION .)
