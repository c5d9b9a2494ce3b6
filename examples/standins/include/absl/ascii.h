namespace absl {
inline namespace lts_20240722 {
char ascii_tolower(char letter);
}
}
