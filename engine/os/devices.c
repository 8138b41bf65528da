#include "os/devices.h"

#include "base/error.h"
#include "os/memory/arena.h"
#include "tensor/allocator.h"
#include "tensor/bundle.h"
#include "tensor/device.h"

#include <coord/bind.h>

#include <dlfcn.h>
#include <limits.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define LIBRARY "libcoord_cuda.so"

struct gpu {
  coord_device device;
  pthread_mutex_t lock;
};

static struct {
  pthread_mutex_t lock;
  _Atomic pid_t process; /* the process that loads it; 0 before the first try */
  _Atomic bool absent;
  const struct plugin *plugin;
  int count;
  char absence[ERROR_TEXT_MAX]; /* why there is no GPU */
  struct gpu gpus[MOST_DEVICES];
} loaded = {.lock = PTHREAD_MUTEX_INITIALIZER};

/* The folder of the program or the shared library that this code is part of. */
static bool own_folder(char folder[PATH_MAX]) {
  Dl_info info;
  bool in_library = dladdr(&loaded, &info) && info.dli_fname && strstr(info.dli_fname, ".so");
  if (!realpath(in_library ? info.dli_fname : "/proc/self/exe", folder))
    return false;
  *strrchr(folder, '/') = '\0';
  return true;
}

static coord_status open_library(void **library) {
  static const char *const places[] = {".", ("../" COORD_LIBDIR), "lib", "../lib"};
  char folder[PATH_MAX];
  char beside[2 * PATH_MAX];
  const char *path = getenv("COORD_DEVICE_PLUGIN");
  bool search = !path || !path[0];
  for (size_t i = 0; search && i < sizeof places / sizeof *places && own_folder(folder); i++) {
    (void)snprintf(beside, sizeof beside, "%s/%s/" LIBRARY, folder, places[i]);
    search = access(beside, F_OK) != 0;
    path = beside;
  }
  if ((*library = dlopen(search ? LIBRARY : path, RTLD_NOW | RTLD_LOCAL)))
    return COORD_OK;
  if (search)
    return FAIL(COORD_NOT_FOUND,
                LIBRARY " is not installed; build coord where nvcc is on the PATH, "
                        "or name the file in COORD_DEVICE_PLUGIN");
  return FAIL(COORD_NOT_FOUND, "the device plug-in could not be loaded: %s", dlerror());
}

/* A forked child must not use CUDA: another thread of the parent may have held a device's lock, or
 * a lock inside the CUDA driver. */
static void on_fork_in_child(void) {
  for (struct gpu *gpu = loaded.gpus; gpu != loaded.gpus + loaded.count; gpu++) {
    pthread_mutex_init(&gpu->lock, NULL);
    gpu->device.forked = true;
  }
}

static coord_status load(void) {
  void *library = NULL;
  const struct plugin *(*entry)(void) = NULL;
  int count = 0;
  TRY(open_library(&library));
  *(void **)&entry = dlsym(library, PLUGIN_ENTRY);
  if (!entry)
    return FAIL(COORD_NOT_FOUND, "that library is no device plug-in: %s", dlerror());
  const struct plugin *plugin = entry();
  if (plugin->version != PLUGIN_VERSION)
    return FAIL(COORD_NOT_FOUND,
                "the device plug-in has version %u, and coord %s needs %d; build both together",
                plugin->version, coord_version(), PLUGIN_VERSION);
  if (plugin->count(&count) != COORD_OK)
    return FAIL(COORD_NOT_FOUND, "%s", plugin->error());
  if (pthread_atfork(NULL, NULL, on_fork_in_child) != 0)
    return FAIL_MEMORY();
  loaded.plugin = plugin;
  loaded.count = count < MOST_DEVICES ? count : MOST_DEVICES;
  return COORD_OK;
}

/* A forked child stays away from the lock, which another thread of its parent may have held. */
static coord_status check_loaded(void) {
  pid_t owner = 0;
  if (atomic_compare_exchange_strong(&loaded.process, &owner, getpid()) || owner == getpid()) {
    pthread_mutex_lock(&loaded.lock);
    if (!loaded.plugin && !loaded.absent && load() != COORD_OK) {
      (void)snprintf(loaded.absence, sizeof loaded.absence, "%s", coord_error_message());
      loaded.absent = true;
    }
    pthread_mutex_unlock(&loaded.lock);
  } else if (!loaded.absent) {
    return device_forked();
  }
  return loaded.absent ? FAIL(COORD_NOT_FOUND, "%s", loaded.absence) : COORD_OK;
}

static void lock_gpu(coord_device *device, bool take) {
  (take ? pthread_mutex_lock : pthread_mutex_unlock)(&((struct gpu *)device)->lock);
}

static coord_status start(unsigned long index, coord_device **device) {
  const char *visible = getenv("CUDA_VISIBLE_DEVICES");
  if (!loaded.count && visible && !visible[0])
    return FAIL(COORD_NOT_FOUND, "CUDA_VISIBLE_DEVICES is empty; if this is a worker, give its "
                                 "group `gpus`");
  if (index >= (unsigned long)loaded.count)
    return FAIL(COORD_NOT_FOUND, "this process sees %d GPU%s, counted from 0", loaded.count,
                loaded.count == 1 ? "" : "s");
  struct gpu *gpu = &loaded.gpus[index];
  if (!gpu->device.plugin) {
    pthread_mutex_init(&gpu->lock, NULL);
    gpu->device = (coord_device){.value_ops = {bundle_keep, bundle_copy_tensors},
                                 .plugin = loaded.plugin,
                                 .index = (int)index,
                                 .lock = lock_gpu,
                                 .pin = arena_pin};
  }
  if (!device_started((int)index))
    TRY(device_start(&gpu->device));
  *device = &gpu->device;
  return COORD_OK;
}

static bool is_number(const char *text) {
  return text[0] && !text[strspn(text, "0123456789")];
}

static coord_status find(unsigned long index, coord_device **device) {
  TRY(check_loaded());
  pthread_mutex_lock(&loaded.lock);
  coord_status status = start(index, device);
  pthread_mutex_unlock(&loaded.lock);
  return status;
}

coord_status coord_device_find(const char *name, coord_device **device) {
  static const char prefix[] = "cuda:";
  if (!name || !device)
    return FAIL(COORD_INVALID, "coord_device_find needs a name, and somewhere to put the device");
  *device = NULL;
  if (strcmp(name, "cpu") == 0)
    return COORD_OK;
  bool current = strcmp(name, "cuda") == 0;
  const char *number = strncmp(name, prefix, strlen(prefix)) == 0 ? name + strlen(prefix) : "";
  if (!current && !is_number(number))
    return FAIL(COORD_INVALID,
                "\"%.80s\" is not a device; choose \"cpu\", or a GPU such as \"cuda:0\"", name);
  unsigned long index = strtoul(number, NULL, 10);
  if (current && coord_device_count())
    index = (unsigned long)loaded.plugin->current();
  coord_status status = find(index, device);
  if (status == COORD_NOT_FOUND)
    error_format("there is no device \"%.80s\": %s", name, coord_error_message());
  return status;
}

int coord_device_count(void) {
  return check_loaded() == COORD_OK ? loaded.count : 0;
}

int coord_device_exchange_capture_mode(int mode) {
  return coord_device_count() ? loaded.plugin->exchange_capture_mode(mode) : mode;
}

static coord_device *find_quietly(int index) {
  coord_device *device = NULL;
  (void)find((unsigned long)index, &device);
  return device;
}

void coord_device_empty_cache(int index) {
  if (device_started(index))
    cache_empty(device_started(index));
}

int coord_device_receiving_index(void) {
  return receiving_device_index();
}

void coord_device_note(int index, bool chosen) {
  receiving_device_choose(chosen ? RECEIVE_CHOSEN : RECEIVE_USED, index, find_quietly);
}

/* A worker of a torch group sees its whole world's GPUs, and LOCAL_RANK says which is its own. */
void devices_expect(void) {
  const char *visible = getenv("CUDA_VISIBLE_DEVICES");
  const char *rank = getenv("LOCAL_RANK");
  unsigned long index = rank && is_number(rank) ? strtoul(rank, NULL, 10) : 0;
  unsigned long last = 0;
  if (!visible || !visible[0])
    return;
  for (; (visible = strchr(visible, ',')); visible++)
    last++;
  receiving_device_choose(RECEIVE_RESERVED, index <= last ? (int)index : 0, find_quietly);
}
