/* Python's values to coord's, and back. What is not built in goes through `coord._values`. */
#include "binding.h"

/* A string longer than LONG_TEXT is borrowed, and copied later without the GIL. After MAX_COPIED
 * bytes have been copied, so is any longer than SHORT_TEXT, since the value may yet be refused. */
enum { SHORT_TEXT = 1 << 10, LONG_TEXT = 1 << 14, MAX_COPIED = 1 << 20 };

/* A value this large may be expanding from parts that occur many times. From then on its items are
 * counted before more are written, and no object is converted twice. */
enum { MANY_ITEMS = 1 << 16, MANY_CONVERSIONS = 1 << 10 };

struct writer {
  coord_value *value;
  bool writable;
  PyObject **held;
  PyObject *path;      /* after a failure: the keys that lead to it, from the inside out */
  PyObject *uncounted; /* the whole, until its items have been counted */
  PyObject *converted; /* the cache of conversions, by the object's address */
  PyObject *copies;    /* the contiguous copies of strided destinations */
  size_t items, conversions, copied;
};

static int append_to(PyObject **list, PyObject *item) {
  if (!*list && !(*list = PyList_New(0)))
    return -1;
  return PyList_Append(*list, item);
}

static int note_place(struct writer *writer, PyObject *key, Py_ssize_t index) {
  PyObject *error[3];
  PyErr_Fetch(&error[0], &error[1], &error[2]);
  PyObject *step = key ? Py_NewRef(key) : PyLong_FromSsize_t(index);
  if (step)
    append_to(&writer->path, step);
  Py_XDECREF(step);
  PyErr_Restore(error[0], error[1], error[2]);
  return -1;
}

static int write_item(struct writer *writer, PyObject *object);

static int write_text(struct writer *writer, PyObject *object, coord_type type) {
  Py_ssize_t size = 0;
  const char *text = NULL;
  if (type == COORD_TYPE_BYTES) {
    text = PyBytes_AsString(object);
    size = PyBytes_Size(object);
  } else if (!(text = PyUnicode_AsUTF8AndSize(object, &size))) {
    PyErr_Clear();
    raise_error(COORD_INVALID, "a str with a lone surrogate cannot be sent: encode it as bytes");
    return -1;
  }
  if (size <= SHORT_TEXT || (size <= LONG_TEXT && (writer->copied += (size_t)size) <= MAX_COPIED))
    return check(type == COORD_TYPE_BYTES
                     ? coord_value_add_bytes(writer->value, text, (size_t)size)
                     : coord_value_add_string(writer->value, text, (size_t)size));
  if (append_to(writer->held, object) < 0)
    return -1;
  return check(coord_value_lend(writer->value, type, text, (size_t)size));
}

static int write_integer(struct writer *writer, PyObject *object) {
  int overflow = 0;
  int64_t integer = PyLong_AsLongLongAndOverflow(object, &overflow);
  if (!overflow)
    return check(coord_value_add_int(writer->value, integer));
  raise_error(COORD_INVALID, "an int that does not fit in 64 signed bits cannot be sent");
  return -1;
}

/* Notes that a list or map with so many items begins. */
static int note_items(struct writer *writer, Py_ssize_t count) {
  PyObject *whole = writer->items >= MANY_ITEMS ? writer->uncounted : NULL;
  writer->items += (size_t)count;
  if (!whole)
    return 0;
  writer->uncounted = NULL;
  return check_item_count(whole);
}

static int write_list(struct writer *writer, PyObject *list) {
  Py_ssize_t count = PySequence_Size(list);
  if (count < 0 && PyErr_ExceptionMatches(PyExc_OverflowError)) { /* a range */
    PyErr_Clear();
    count = PY_SSIZE_T_MAX;
  }
  if (count < 0 || note_items(writer, count) < 0 ||
      check(coord_value_add_list(writer->value, (size_t)count)) < 0)
    return -1;
  for (Py_ssize_t i = 0; i < count; i++) {
    PyObject *item = PySequence_GetItem(list, i);
    int status = item ? write_item(writer, item) : -1;
    Py_XDECREF(item);
    if (status < 0)
      return note_place(writer, NULL, i);
  }
  return 0;
}

static int write_map(struct writer *writer, PyObject *map) {
  PyObject *key = NULL;
  PyObject *item = NULL;
  if (note_items(writer, PyDict_Size(map)) < 0)
    return -1;
  int status = check(coord_value_add_map(writer->value, (size_t)PyDict_Size(map)));
  for (Py_ssize_t at = 0; status == 0 && PyDict_Next(map, &at, &key, &item);) {
    Py_INCREF(key);
    Py_INCREF(item);
    if (write_item(writer, key) < 0 || write_item(writer, item) < 0)
      status = note_place(writer, key, 0);
    Py_DECREF(key);
    Py_DECREF(item);
  }
  return status;
}

static int write_tensor(struct writer *writer, struct tensor *tensor) {
  if ((writer->writable && tensor_make_writable(tensor) < 0) ||
      append_to(writer->held, (PyObject *)tensor) < 0)
    return -1;
  return check(coord_value_add_tensor(writer->value, tensor->tensor));
}

/* The hook returns the object's replacement, and a function to call after that is written to. */
static PyObject *convert(struct writer *writer, PyObject *object) {
  if (writer->writable && !writer->copies && !(writer->copies = PyDict_New()))
    return NULL;
  if (writer->writable || ++writer->conversions < MANY_CONVERSIONS)
    return HOOK("convert", "OO", object, writer->writable ? writer->copies : Py_None);
  if (!writer->converted && !(writer->converted = PyDict_New()))
    return NULL;
  return HOOK("convert_once", "OO", object, writer->converted);
}

static int write_other(struct writer *writer, PyObject *object) {
  PyObject *pair = convert(writer, object);
  if (!pair)
    return -1;
  PyObject *after = PyTuple_GetItem(pair, 1);
  int status = after && (after == Py_None || append_to(writer->held, after) == 0)
                   ? write_item(writer, PyTuple_GetItem(pair, 0))
                   : -1;
  Py_DECREF(pair);
  return status;
}

static int write_item(struct writer *writer, PyObject *object) {
  if (PyUnicode_Check(object))
    return write_text(writer, object, COORD_TYPE_STRING);
  if (object == Py_None)
    return check(coord_value_add_nil(writer->value));
  if (PyBool_Check(object))
    return check(coord_value_add_bool(writer->value, object == Py_True));
  if (PyLong_Check(object))
    return write_integer(writer, object);
  if (PyBytes_Check(object))
    return write_text(writer, object, COORD_TYPE_BYTES);
  if (PyList_Check(object) || PyTuple_Check(object))
    return write_list(writer, object);
  if (PyDict_CheckExact(object))
    return write_map(writer, object);
  if (PyFloat_Check(object))
    return check(coord_value_add_float(writer->value, PyFloat_AsDouble(object)));
  if (Py_IS_TYPE(object, shared.tensor))
    return write_tensor(writer, (struct tensor *)object);
  return PyRange_Check(object) ? write_list(writer, object) : write_other(writer, object);
}

/* The engine checks its tensors against each other, but sees only copies of the strided ones. */
static int check_apart(const struct writer *writer, Py_ssize_t first) {
  if (!writer->copies || !PyDict_Size(writer->copies))
    return 0;
  PyObject *checked = HOOK("check_apart", "ON", writer->copies,
                           PyList_GetSlice(*writer->held, first, PY_SSIZE_T_MAX));
  Py_XDECREF(checked);
  return checked ? 0 : -1;
}

int write_value(coord_value *value, PyObject *object, const char *name, bool writable,
                PyObject **held) {
  struct writer writer = {.value = value, .writable = writable, .held = held, .uncounted = object};
  Py_ssize_t first = *held ? PyList_Size(*held) : 0;
  PyObject *error[3];
  bool written = write_item(&writer, object) == 0 && check_apart(&writer, first) == 0;
  Py_XDECREF(writer.converted);
  Py_XDECREF(writer.copies);
  if (written)
    return 0;
  PyErr_Fetch(&error[0], &error[1], &error[2]);
  PyErr_NormalizeException(&error[0], &error[1], &error[2]);
  Py_XDECREF(HOOK("locate", "OsO", error[1], name, writer.path ? writer.path : Py_None));
  Py_XDECREF(writer.path);
  PyErr_Restore(error[0], error[1], error[2]);
  return -1;
}

static PyObject *read_item(coord_reader *reader, int depth);

static PyObject *read_list(coord_reader *reader, size_t count, int depth) {
  PyObject *list = PyList_New(0);
  for (; list && count; count--)
    if (append_new(list, read_item(reader, depth)) < 0)
      Py_CLEAR(list);
  return list;
}

/* Lua can have both true and 1, or false and 0, as keys of one map. Python cannot. */
static int check_new_key(PyObject *map, size_t size_before, PyObject *key) {
  if ((size_t)PyDict_Size(map) > size_before)
    return 0;
  raise_error(COORD_INVALID, "a map has two keys that a dict cannot tell apart, such as %.80R",
              key);
  return -1;
}

static PyObject *read_map(coord_reader *reader, size_t count, int depth) {
  PyObject *map = PyDict_New();
  for (size_t i = 0; map && i < count; i++) {
    PyObject *key = read_item(reader, depth);
    PyObject *item = key ? read_item(reader, depth) : NULL;
    if (!item || PyDict_SetItem(map, key, item) < 0 || check_new_key(map, i, key) < 0)
      Py_CLEAR(map);
    Py_XDECREF(key);
    Py_XDECREF(item);
  }
  return map;
}

/* Lua has one type for text and bytes, so a string that is not UTF-8 is bytes. */
static PyObject *read_text(const coord_item *item) {
  if (item->type == COORD_TYPE_STRING) {
    PyObject *text = PyUnicode_DecodeUTF8(item->data, (Py_ssize_t)item->size, NULL);
    if (text || !PyErr_ExceptionMatches(PyExc_UnicodeDecodeError))
      return text;
    PyErr_Clear();
  }
  return PyBytes_FromStringAndSize(item->data, (Py_ssize_t)item->size);
}

static PyObject *read_tensor(coord_reader *reader, const coord_item *item) {
  coord_tensor *tensor = NULL;
  void *token = item->device ? coord_reader_allocation(*reader) : NULL;
  if (token)
    return gpu_claim(token, item);
  if (check(coord_reader_take(reader, &tensor)) < 0)
    return NULL;
  int gpu = item->from_device && !item->device ? coord_device_receiving_index()
                                               : coord_device_index(item->device);
  return HOOK("deliver", "NOi", tensor_adopt(tensor, NULL), item->marked ? Py_True : Py_False, gpu);
}

static PyObject *read_item(coord_reader *reader, int depth) {
  coord_reader start = *reader;
  coord_item item;
  if (depth > 2 * COORD_MAX_NESTING)
    return raise_error(COORD_LIMIT, "a value nests at most %d deep", COORD_MAX_NESTING);
  if (check(coord_reader_next(reader, &item)) < 0)
    return NULL;
  switch (item.type) {
  case COORD_TYPE_BOOL:
    return PyBool_FromLong(item.boolean);
  case COORD_TYPE_INT:
    return PyLong_FromLongLong(item.integer);
  case COORD_TYPE_FLOAT:
    return PyFloat_FromDouble(item.number);
  case COORD_TYPE_STRING:
  case COORD_TYPE_BYTES:
    return read_text(&item);
  case COORD_TYPE_LIST:
    return read_list(reader, item.size, depth + 1);
  case COORD_TYPE_MAP:
    return read_map(reader, item.size, depth + 1);
  case COORD_TYPE_TENSOR:
    return read_tensor(&start, &item);
  default:
    Py_RETURN_NONE;
  }
}

PyObject *read_value(const coord_value *value) {
  return read_item(&(coord_reader){value, 0}, 0);
}
