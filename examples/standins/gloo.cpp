#include "gloo/barrier.h"

int gloo::barrier(int ranks) { return ranks; }
