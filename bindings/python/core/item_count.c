/* Counts the items that a value expands to, in time proportional to its size in memory: a list or
 * dict that occurs many times is visited once. */
#include "binding.h"

/* Counting a smaller part again is cheaper than caching its count. */
enum { MIN_CACHED_COUNT = 64 };

static int64_t count_in(PyObject *object, PyObject *known, int depth);

static PyObject *next_part(PyObject *object, Py_ssize_t *at) {
  PyObject *part = NULL;
  if (PyDict_Check(object))
    return PyDict_Next(object, at, NULL, &part) ? part : NULL;
  if (PyList_Check(object))
    return *at < PyList_Size(object) ? PyList_GetItem(object, (*at)++) : NULL;
  return *at < PyTuple_Size(object) ? PyTuple_GetItem(object, (*at)++) : NULL;
}

static int64_t count_parts(PyObject *object, PyObject *known, int depth) {
  int64_t total = 0;
  int each = PyDict_Check(object) ? 2 : 1;
  Py_ssize_t at = 0;
  for (PyObject *part; total <= COORD_MAX_ITEMS && (part = next_part(object, &at));) {
    int64_t inside = count_in(part, known, depth + 1);
    if (inside < 0)
      return -1;
    total += each + inside;
  }
  return total;
}

static int64_t count_in(PyObject *object, PyObject *known, int depth) {
  if (!(PyType_GetFlags(Py_TYPE(object)) &
        (Py_TPFLAGS_LIST_SUBCLASS | Py_TPFLAGS_TUPLE_SUBCLASS | Py_TPFLAGS_DICT_SUBCLASS)))
    return 0;
  if (depth == COORD_MAX_NESTING)
    return -1;
  if (Py_REFCNT(object) == 1)
    return count_parts(object, known, depth);
  PyObject *address = PyLong_FromVoidPtr(object);
  if (!address)
    return -1;
  PyObject *found = PyDict_GetItem(known, address);
  int64_t total = found ? PyLong_AsLongLong(found) : count_parts(object, known, depth);
  PyObject *number = !found && total >= MIN_CACHED_COUNT ? PyLong_FromLongLong(total) : NULL;
  if (number)
    (void)PyDict_SetItem(known, address, number);
  Py_XDECREF(number);
  Py_DECREF(address);
  return PyErr_Occurred() ? -1 : total;
}

int check_item_count(PyObject *object) {
  PyObject *known = PyDict_New();
  int64_t total = known ? count_in(object, known, 0) : -1;
  Py_XDECREF(known);
  if (total > COORD_MAX_ITEMS)
    raise_error(COORD_LIMIT, COORD_TOO_MANY_ITEMS);
  return PyErr_Occurred() ? -1 : 0;
}
