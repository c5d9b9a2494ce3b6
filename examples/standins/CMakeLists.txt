# Miniatures of abseil, RE2, SentencePiece and gloo: the real namespaces and link structure, built in seconds.
# Each is installed in a prefix of its own, as a site has them.
cmake_minimum_required(VERSION 3.16)
project(standins CXX)
set(CMAKE_CXX_STANDARD 17)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
include_directories(include)

function(standin name kind prefix header)
  add_library(${name} ${kind} ${name}.cpp)
  install(TARGETS ${name} EXPORT ${name} DESTINATION ${prefix}/lib INCLUDES DESTINATION ${prefix}/include)
  get_filename_component(folder ${header} DIRECTORY)
  install(FILES include/${header} DESTINATION ${prefix}/include/${folder})
endfunction()

standin(absl_strings STATIC Abseil absl/ascii.h)
standin(re2 STATIC RE2 re2/re2.h)
standin(sentencepiece SHARED SentencePiece sentencepiece_processor.h)
standin(gloo SHARED gloo gloo/barrier.h)
target_link_libraries(re2 PUBLIC absl_strings)

install(EXPORT absl_strings NAMESPACE absl:: FILE abslConfig.cmake DESTINATION Abseil/lib/cmake/absl)
install(EXPORT re2 NAMESPACE re2:: FILE re2Targets.cmake DESTINATION RE2/lib/cmake/re2)
install(FILES re2Config.cmake DESTINATION RE2/lib/cmake/re2)
