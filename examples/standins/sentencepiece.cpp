#include "sentencepiece_processor.h"

int sentencepiece::Length(std::string_view text) { return text.size(); }
