#include <string_view>

namespace sentencepiece {
int Length(std::string_view text);
}
