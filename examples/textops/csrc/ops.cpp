#include <re2/re2.h>
#include <sentencepiece_processor.h>
#include <torch/library.h>

static std::string replace(std::string text, std::string pattern, std::string replacement) {
  RE2::GlobalReplace(&text, pattern, replacement);
  return text;
}

static bool is_model(std::string path) { return sentencepiece::SentencePieceProcessor().Load(path).ok(); }

TORCH_LIBRARY(textops, library) {
  library.def("replace", replace);
  library.def("is_model", is_model);
}
