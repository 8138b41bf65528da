/* Keeps coord's background threads from aborting the process at exit.
 *
 * Before 3.14, Python unwinds a thread that asks for the GIL during finalization. Inside PyTorch
 * the unwinding meets a C++ destructor and calls std::terminate, which would abort a worker that
 * has succeeded. Such a thread sleeps instead, as all do from 3.14 on. Nobody joins it. */
#include "binding.h"

#include <dlfcn.h>
#include <unistd.h>

typedef void (*terminate_handler)(void);

static terminate_handler earlier;
static _Thread_local bool is_ours;

static void on_terminate(void) {
  while (is_ours && !Py_IsInitialized())
    pause();
  earlier();
}

PyObject *threads_mark(PyObject *module, PyObject *unused) {
  is_ours = true;
  Py_RETURN_NONE;
}

bool threads_is_ours(void) {
  return is_ours;
}

PyObject *threads_guard(PyObject *module, PyObject *unused) {
  void *runtime = earlier ? NULL : dlopen("libstdc++.so.6", RTLD_LAZY | RTLD_NOLOAD);
  terminate_handler (*set_terminate)(terminate_handler) = NULL;
  if (runtime)
    *(void **)&set_terminate = dlsym(runtime, "_ZSt13set_terminatePFvvE");
  if (set_terminate)
    earlier = set_terminate(on_terminate);
  Py_RETURN_NONE;
}
