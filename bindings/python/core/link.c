/* A link: connecting, blocking, taking calls, and what a fork or the process's end does to it. */
#include "binding.h"

#include <pthread.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

enum { ON_STACK = 8, CLOSING_PAUSES = 5000 };

/* The open links, changed with the GIL held. */
static struct link *links;

coord_client *link_client(struct link *link) {
  if (link->forked)
    raise_error(COORD_CLOSED, "this was begun before the fork, and belongs to the parent");
  else if (!link->client)
    raise_error(COORD_CLOSED, "the client is closed");
  return link->client;
}

PyThreadState *link_enter(struct link *link) {
  atomic_fetch_add(&link->inside, 1);
  return PyEval_SaveThread();
}

void link_leave(struct link *link, PyThreadState *thread) {
  atomic_fetch_sub(&link->inside, 1);
  PyEval_RestoreThread(thread);
}

/* Every blocked thread also waits for a probe, so cancelling the probe's accept wakes them all. */
static coord_client *begin_closing(struct link *link) {
  coord_client *client = link->client;
  struct link **place = &links;
  while (*place != link)
    place = &(*place)->next;
  *place = link->next;
  link->client = NULL;
  if (link->inboxes[INBOX_PROBE])
    coord_op_cancel(link->inboxes[INBOX_PROBE]->op);
  return client;
}

/* Returns false, and leaks the client, if a thread does not leave the engine in time. */
static bool finish_closing(struct link *link, coord_client *client) {
  for (int i = 0; i < CLOSING_PAUSES && atomic_load(&link->inside); i++)
    nanosleep(&(struct timespec){.tv_nsec = 1000000}, NULL);
  return !atomic_load(&link->inside) && coord_client_close(client) != COORD_INVALID;
}

static PyObject *link_close(PyObject *self, PyObject *unused) {
  struct link *link = (struct link *)self;
  if (!link->client)
    Py_RETURN_NONE;
  coord_client *client = begin_closing(link);
  PyThreadState *thread = PyEval_SaveThread();
  bool closed = finish_closing(link, client);
  PyEval_RestoreThread(thread);
  if (closed)
    ops_sweep(link);
  gpu_collect();
  for (int inbox = 0; inbox < INBOX_COUNT; inbox++)
    Py_CLEAR(link->inboxes[inbox]);
  Py_DECREF(self); /* the reference that `links` held */
  Py_RETURN_NONE;
}

static void on_exit_of_python(void) {
  while (links) {
    struct link *link = links;
    finish_closing(link, begin_closing(link));
  }
}

static uint64_t socket_inode(int descriptor) {
  struct stat facts;
  return fstat(descriptor, &facts) == 0 && S_ISSOCK(facts.st_mode) ? facts.st_ino : 0;
}

/* A forked child must not use the parent's clients: another thread may have held an engine's lock,
 * and a ring has only one writer. */
static void on_fork_in_child(void) {
  for (; links; links = links->next) {
    coord_client_disown(links->client);
    links->client = NULL;
    links->forked = true;
    for (int i = 0; i < 2; i++)
      if (links->inodes[i] && links->inodes[i] == socket_inode(links->lifelines[i]))
        close(links->lifelines[i]);
  }
  sigterm_restore();
}

int links_watch_process(void) {
  if (pthread_atfork(NULL, NULL, on_fork_in_child) == 0 && Py_AtExit(on_exit_of_python) == 0)
    return 0;
  PyErr_NoMemory();
  return -1;
}

PyObject *link_connect(PyObject *module, PyObject *args) {
  coord_connect_options options = {.size = sizeof options};
  coord_client *client = NULL;
  if (!PyArg_ParseTuple(args, "|zzzdz", &options.address, &options.token_file, &options.worker,
                        &options.timeout, &options.run_dir))
    return NULL;
  struct link *link = instance_new(shared.link);
  if (!link)
    return NULL;
  PyThreadState *thread = PyEval_SaveThread();
  coord_status status =
      coord_connect(options.address || options.run_dir ? &options : NULL, &client);
  PyEval_RestoreThread(thread);
  if (check(status) < 0) {
    Py_DECREF(link);
    return NULL;
  }
  coord_client_set_allocator(client, &gpu_allocator);
  coord_client_lifelines(client, link->lifelines);
  for (int i = 0; i < 2; i++)
    link->inodes[i] = socket_inode(link->lifelines[i]);
  link->client = client;
  link->next = links;
  links = link;
  return Py_NewRef((PyObject *)link);
}

bool link_called(struct link *link) {
  return link->inboxes[INBOX_USER] && op_done(link->inboxes[INBOX_USER]);
}

/* An incoming call has priority, but never twice in a row, so that neither calls nor waits
 * starve. */
static enum woken wake_reason(struct link *link, struct op *const *ops, size_t count,
                              bool serving) {
  if (!link_client(link))
    return WOKEN_FAILED;
  bool calls_first = serving && !link->just_called;
  if (serving && (link->just_called = calls_first && link_called(link)))
    return WOKEN_BY_CALL;
  for (size_t i = 0; i < count; i++)
    if (op_done(ops[i]))
      return WOKEN_BY_OP;
  if (link->inboxes[INBOX_PROBE] && op_done(link->inboxes[INBOX_PROBE]))
    return WOKEN_BY_PROBE;
  return serving && !calls_first && link_called(link) ? WOKEN_BY_CALL : WOKEN_BY_TIME;
}

static void await_any(struct link *link, struct op **ops, coord_op **raw, size_t count,
                      double timeout) {
  bool done = false;
  for (size_t i = 0; i < count; i++) {
    Py_INCREF((PyObject *)ops[i]);
    ops[i]->waiters++;
    raw[i] = ops[i]->op;
    done |= ops[i]->done;
  }
  if (!done) {
    PyThreadState *thread = link_enter(link);
    (void)coord_wait(raw, count, 1, timeout);
    link_leave(link, thread);
  }
  for (size_t i = 0; i < count; i++) {
    ops[i]->waiters--;
    Py_DECREF(ops[i]);
  }
}

enum woken link_block(struct link *link, struct op *const *ops, size_t count, bool serving,
                      double timeout) {
  struct op *few[ON_STACK];
  coord_op *few_raw[ON_STACK];
  size_t size = count;
  size_t room = count + INBOX_COUNT;
  if (!link_client(link))
    return WOKEN_FAILED;
  struct op **all = room <= ON_STACK ? few : PyMem_Calloc(2 * room, sizeof(void *));
  if (!all) {
    PyErr_NoMemory();
    return WOKEN_FAILED;
  }
  for (size_t i = 0; i < count; i++)
    all[i] = ops[i];
  for (int inbox = serving ? INBOX_USER : INBOX_PROBE; inbox < INBOX_COUNT; inbox++)
    if (link->inboxes[inbox])
      all[size++] = link->inboxes[inbox];
  await_any(link, all, all == few ? few_raw : (coord_op **)(all + room), size, timeout);
  if (all != few)
    PyMem_Free((void *)all);
  gpu_collect();
  return wake_reason(link, ops, count, serving);
}

static PyObject *block(PyObject *self, PyObject *args) {
  PyObject *tuple = NULL;
  int serving = 0;
  double timeout = 0;
  if (!PyArg_ParseTuple(args, "O!pd", &PyTuple_Type, &tuple, &serving, &timeout))
    return NULL;
  Py_ssize_t count = PyTuple_Size(tuple);
  struct op **ops = (struct op **)PyMem_Calloc((size_t)count + 1, sizeof(void *));
  if (!ops)
    return PyErr_NoMemory();
  bool own = true;
  for (Py_ssize_t i = 0; own && i < count; i++) {
    ops[i] = (struct op *)PyTuple_GetItem(tuple, i);
    own = Py_IS_TYPE((PyObject *)ops[i], shared.op) && ops[i]->link == (struct link *)self;
  }
  enum woken woken = WOKEN_FAILED;
  if (own)
    woken = link_block((struct link *)self, ops, (size_t)count, serving, timeout);
  else
    raise_error(COORD_INVALID, "a wait takes operations of one client");
  for (Py_ssize_t i = 0; woken == WOKEN_BY_CALL && i < count; i++)
    op_await_unordered(ops[i]);
  PyMem_Free((void *)ops);
  return woken == WOKEN_FAILED ? NULL : PyLong_FromLong(woken);
}

/* Python names an inbox by its wake reason, BY_CALL or BY_PROBE. */
static int inbox_of(PyObject *which) {
  return PyLong_AsLong(which) == WOKEN_BY_PROBE ? INBOX_PROBE : INBOX_USER;
}

/* Starts accepting the inbox's next call. This fails only if the run is unreachable or memory is
 * out, and the next operation reports that. */
static void accept_next(struct link *link, int inbox, const coord_operation *accept) {
  struct op *next = op_new(link, accept);
  coord_arg args[COORD_MAX_PARAMS] = {{.given = true, .integer = inbox}};
  coord_start start = {accept, NULL, args, INFINITY, true, COORD_CALLER_WAITS};
  if (next && coord_op_start(link->client, &start, &next->op) == COORD_OK) {
    op_tag(next, inbox == INBOX_PROBE ? -WOKEN_BY_PROBE : -WOKEN_BY_CALL);
  } else {
    Py_CLEAR(next);
    PyErr_Clear();
  }
  link->inboxes[inbox] = next;
}

static PyObject *open_inbox(PyObject *self, PyObject *which) {
  struct link *link = (struct link *)self;
  if (!link_client(link))
    return NULL;
  if (!link->inboxes[inbox_of(which)])
    accept_next(link, inbox_of(which), operation_named("rpc", "accept"));
  Py_RETURN_NONE;
}

/* The operation that has accepted a call, which only one thread gets; or None. */
static PyObject *take_call(PyObject *self, PyObject *which) {
  struct link *link = (struct link *)self;
  struct op *accepted = link->inboxes[inbox_of(which)];
  if (!link->client || !accepted || !op_done(accepted))
    Py_RETURN_NONE;
  accept_next(link, inbox_of(which), accepted->operation);
  return (PyObject *)accepted;
}

static PyObject *next_tag(PyObject *self, PyObject *seconds) {
  struct link *link = (struct link *)self;
  double timeout = PyFloat_AsDouble(seconds);
  coord_client *client = PyErr_Occurred() ? NULL : link_client(link);
  if (!client)
    return NULL;
  PyThreadState *thread = link_enter(link);
  int64_t tag = coord_client_next(client, timeout);
  link_leave(link, thread);
  return PyLong_FromLongLong(tag);
}

static PyObject *identity(PyObject *self, PyObject *unused) {
  coord_client *client = link_client((struct link *)self);
  return client
             ? Py_BuildValue("sN", coord_client_name(client), read_value(coord_client_self(client)))
             : NULL;
}

static PyObject *stopping(PyObject *self, PyObject *unused) {
  coord_client *client = link_client((struct link *)self);
  return client ? PyBool_FromLong(coord_client_noticed(client)) : NULL;
}

static PyObject *heed(PyObject *self, PyObject *unused) {
  coord_client *client = link_client((struct link *)self);
  return client ? PyBool_FromLong(coord_client_heed(client)) : NULL;
}

static PyObject *progress(PyObject *self, PyObject *unused) {
  coord_client *client = link_client((struct link *)self);
  if (!client)
    return NULL;
  (void)coord_progress(client);
  Py_RETURN_NONE;
}

static PyObject *flushed(PyObject *self, PyObject *unused) {
  coord_client *client = link_client((struct link *)self);
  return client ? PyBool_FromLong(coord_client_flushed(client)) : NULL;
}

static PyMethodDef methods[] = {
    {"call", (PyCFunction)(void (*)(void))call_operation, METH_FASTCALL, NULL},
    {"block", block, METH_VARARGS, NULL},
    {"open", open_inbox, METH_O, NULL},
    {"take", take_call, METH_O, NULL},
    {"next", next_tag, METH_O, NULL},
    {"identity", identity, METH_NOARGS, NULL},
    {"stopping", stopping, METH_NOARGS, NULL},
    {"heed", heed, METH_NOARGS, NULL},
    {"progress", progress, METH_NOARGS, NULL},
    {"flushed", flushed, METH_NOARGS, NULL},
    {"close", link_close, METH_NOARGS, NULL},
    {NULL, NULL, 0, NULL}};

static PyType_Slot slots[] = {{Py_tp_methods, methods}, {Py_tp_dealloc, instance_free}, {0, NULL}};

PyType_Spec link_spec = {"coord._core.Link", sizeof(struct link), 0,
                         Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION, slots};
