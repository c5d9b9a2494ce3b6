#include <Python.h>
#include <re2/re2.h>

static PyObject* count_a(PyObject*, PyObject* text) {
  const char* letters = PyUnicode_AsUTF8(text);
  return letters ? PyLong_FromLong(re2::CountIgnoringCase(letters, 'a')) : nullptr;
}

static PyMethodDef methods[] = {{"count_a", count_a, METH_O, nullptr}, {}};
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "_minitext", nullptr, -1, methods};

PyMODINIT_FUNC PyInit__minitext() { return PyModule_Create(&module); }
