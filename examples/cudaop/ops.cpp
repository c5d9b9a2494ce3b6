#include <torch/library.h>

TORCH_LIBRARY(cudaop, library) {
  library.def("twice", [](int64_t value) { return 2 * value; });
}
