namespace re2 {
int CountIgnoringCase(const char* text, char letter);
}
