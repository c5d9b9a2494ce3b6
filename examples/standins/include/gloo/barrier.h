namespace gloo {
int barrier(int ranks);
}
