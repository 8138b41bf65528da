/* `coord._core`: what the Python package needs of C. It sees only the public headers.
 *
 * A function that fails sets Python's error and returns NULL or -1. The engine never calls back
 * with its lock held, so it may be entered with the GIL held; the GIL is released for whatever can
 * take long. */
#ifndef PYTHON_BINDING_H
#define PYTHON_BINDING_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include <coord/bind.h>
#include <coord/device.h>

#include <stdatomic.h>

/* Some later headers leave out the reference, which 3.11 still counts. */
#undef Py_RETURN_NONE
#define Py_RETURN_NONE return Py_NewRef(Py_None)

enum { INBOX_USER, INBOX_PROBE, INBOX_COUNT };

struct link;

/* An operation. `op` becomes NULL once the results are taken and no thread is waiting on it. An
 * operation that takes an item keeps `op`, so that the item can still be given back. */
struct op {
  PyObject_HEAD struct link *link;
  coord_op *op;
  const coord_operation *operation;
  PyObject *held; /* what `write_value` listed, kept for as long as the engine may use it */
  PyObject *into; /* the destination, which is returned as the first result */
  int waiters;
  int64_t ticket; /* of an accepted call, even if its arguments could not be read */
  bool done, taken, detached;
  bool prompt;      /* it completed before its call returned, and no handler is due */
  bool writes_back; /* `held` has functions that are yet to be called */
};

/* One attachment to a run. `client` is NULL once it is closed, and in a forked child; whatever it
 * owned must then be left alone. */
struct link {
  PyObject_HEAD coord_client *client;
  struct link *next;
  struct op *inboxes[INBOX_COUNT]; /* each accepts the next call */
  struct orphan *orphans;
  int lifelines[2];
  uint64_t inodes[2]; /* of the lifelines, since a closed descriptor's number is reused */
  atomic_int inside;  /* threads that are in the engine without the GIL */
  bool forked, just_called;
};

struct handle {
  PyObject_HEAD struct link *link;
  coord_object *object;
};

struct tensor {
  PyObject_HEAD coord_tensor *tensor;
  PyObject *base;   /* what owns a borrowed tensor's memory */
  Py_ssize_t *dims; /* the shape and the strides, once it has been a buffer */
  bool unordered;   /* `base` may use its GPU memory again on a stream that coord does not know */
};

/* module.c */

extern struct shared {
  PyTypeObject *link, *op, *handle, *tensor;
  PyObject *hooks;
} shared;

/* A function of `coord._values`, called with arguments as Py_BuildValue takes them. */
#define HOOK(name, ...) PyObject_CallMethod(shared.hooks, name, __VA_ARGS__)

/* Raise a coord.Error. The format is PyUnicode_FromFormat's. */
void *raise_error(coord_status status, const char *format, ...);
void *raise_with(coord_status status, PyObject *message, PyObject *details);

/* 0 for COORD_OK; otherwise raises it, with the thread's message. */
int check(coord_status status);

/* Appends `item` and steals the reference. It may be NULL after a failure. */
int append_new(PyObject *list, PyObject *item);

void *instance_new(PyTypeObject *type);
void instance_free(PyObject *self);

/* threads.c */

PyObject *threads_mark(PyObject *module, PyObject *unused);
bool threads_is_ours(void);
PyObject *threads_guard(PyObject *module, PyObject *unused);

/* link.c */

extern PyType_Spec link_spec;
PyObject *link_connect(PyObject *module, PyObject *args);
int links_watch_process(void);

/* The link's client, or NULL and an error. */
coord_client *link_client(struct link *link);

/* Whether a call for one of the user's handlers has arrived. */
bool link_called(struct link *link);

/* Between these two the thread is in the engine, without the GIL. */
PyThreadState *link_enter(struct link *link);
void link_leave(struct link *link, PyThreadState *thread);

/* Waits for one of the operations, for a probe, or with `serving` for a call. */
enum woken { WOKEN_FAILED = -1, WOKEN_BY_TIME, WOKEN_BY_OP, WOKEN_BY_CALL, WOKEN_BY_PROBE };
enum woken link_block(struct link *link, struct op *const *ops, size_t count, bool serving,
                      double timeout);

/* call.c */

PyObject *call_operation(PyObject *self, PyObject *const *args, Py_ssize_t count);
const coord_operation *operation_named(const char *kind, const char *verb);

/* op.c */

extern PyType_Spec op_spec, handle_spec;
struct op *op_new(struct link *link, const coord_operation *operation);
bool op_done(struct op *op);
void op_tag(struct op *op, int64_t tag);
PyObject *op_results(struct op *op);

/* Calls `tensor_await_unordered` for each object that the operation holds. It must be called before
 * the user's code runs. */
void op_await_unordered(const struct op *op);

/* Frees the orphaned operations that are complete, or all of them if the link is closed. */
void ops_sweep(struct link *link);

/* values.c */

/* Encodes `object` into `value`. `*held` gets the objects whose memory the value borrows, and the
 * functions to call once the operation has written its tensors. `name` is for error messages. */
int write_value(coord_value *value, PyObject *object, const char *name, bool writable,
                PyObject **held);
PyObject *read_value(const coord_value *value);

/* item_count.c */

/* Raises Limit if the object's lists, tuples and dicts have too many items. An object that nests
 * too deeply passes, and is refused when it is written. */
int check_item_count(PyObject *object);

/* tensor.c, buffer.c and dlpack.c */

extern PyType_Spec tensor_spec;

/* Takes ownership of `tensor`, even if it fails. */
PyObject *tensor_adopt(coord_tensor *tensor, PyObject *base);

/* Another library's contiguous array. */
struct layout {
  coord_device *device;
  void *stream, *data;
  coord_dtype dtype;
  bool of_torch;
  size_t dims;
  uint64_t shape[COORD_MAX_DIMS];
};

PyObject *tensor_wrap(const struct layout *layout, PyObject *base);
void *refuse_dims(void);

/* Waits, without the GIL, for the work on a GPU's tensor so far. */
coord_status tensor_wait(const struct tensor *tensor);

/* Waits for coord's work on the object, if it is an `unordered` tensor. */
void tensor_await_unordered(PyObject *object);

PyObject *shape_tuple(size_t dims, const uint64_t *shape);
PyObject *tensor_copy_on(PyObject *self, coord_device *device);
PyObject *tensor_zeros(PyObject *module, PyObject *args);
PyObject *tensor_extent(PyObject *module, PyObject *args);
int tensor_make_writable(struct tensor *self);

PyObject *import_buffer(PyObject *module, PyObject *args);
PyObject *import_dlpack(PyObject *module, PyObject *args);
int export_buffer(PyObject *object, Py_buffer *view, int flags);
PyObject *export_dlpack(PyObject *object, PyObject *args, PyObject *options);
PyObject *export_dlpack_device(PyObject *object, PyObject *unused);

/* gpu.c */

extern PyMethodDef gpu_functions[];
extern const coord_allocator gpu_allocator;

/* The device that a string or a `torch.device` names. */
int gpu_find(PyObject *device, coord_device **found);

/* The object that the allocator made for a tensor that has been read. */
PyObject *gpu_claim(void *token, const coord_item *tensor);

/* Releases the allocator's tensors that the engine has finished with. */
void gpu_collect(void);

/* After an out-of-memory `status`, empties PyTorch's cache. Returns whether to try again. */
bool gpu_made_room(coord_status status);

/* managed.c */

PyObject *managed_new(PyObject *module, PyObject *args);

/* sigterm.c */

PyObject *sigterm_defer(PyObject *module, PyObject *unused);

/* Restores the default action of SIGTERM in a forked child. */
void sigterm_restore(void);

#endif
