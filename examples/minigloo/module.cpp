#include <Python.h>
#include <gloo/barrier.h>

static PyModuleDef module = {PyModuleDef_HEAD_INIT, "minigloo", nullptr, -1, nullptr};

PyMODINIT_FUNC PyInit_minigloo() {
  gloo::barrier(1);
  return PyModule_Create(&module);
}
