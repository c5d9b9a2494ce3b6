#include "re2/re2.h"

#include "absl/ascii.h"

int re2::CountIgnoringCase(const char* text, char letter) {
  int count = 0;
  for (; *text; ++text) count += absl::ascii_tolower(*text) == letter;
  return count;
}
