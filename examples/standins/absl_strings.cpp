#include "absl/ascii.h"

char absl::ascii_tolower(char letter) { return letter | 0x20; }
