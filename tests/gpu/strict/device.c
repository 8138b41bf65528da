/* The plug-in's calls. It has a GPU for each entry of CUDA_VISIBLE_DEVICES, or two without it. */
#include "strict.h"

#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

/* In a file, for an event that other processes can open. */
struct records {
  _Atomic uint64_t queued, done;
};

struct event {
  struct list node;
  int device;
  struct stream *stream; /* of its latest record */
  uint64_t count;
  struct records *records;
  int file;
  bool opened;
};

pthread_mutex_t strict_lock = PTHREAD_MUTEX_INITIALIZER;
_Thread_local int current_device, capture_mode;
static _Thread_local const char *message = "";
static struct list events;
static struct {
  char call[32];
  int64_t times, skip;
} failing;

void violation(const char *what) {
  (void)fprintf(stderr, "strict device: %s\n", what);
  abort();
}

coord_status refusal(coord_status status, const char *why) {
  message = why;
  return status;
}

bool strict_fail(const char *call, int64_t times, int64_t skip) {
  bool spent = failing.times <= 0;
  (void)snprintf(failing.call, sizeof failing.call, "%s", call);
  failing.times = times;
  failing.skip = skip;
  return spent;
}

static bool fails(const char *call) {
  return !strcmp(call, failing.call) && failing.skip-- <= 0 && failing.times-- > 0;
}

/* Takes the lock as LOCKED does, and fails there on demand. */
#define FALLIBLE                                                                                   \
  LOCKED;                                                                                          \
  if (fails(__func__))                                                                             \
  return refusal(COORD_IO, "it was told to fail")

/* The same, for a call with a stream that may be the program's. */
#define FALLIBLE_ON(stream)                                                                        \
  FALLIBLE;                                                                                        \
  if ((stream) && (stream) == stream_captured)                                                     \
  return refusal(COORD_INVALID, "the tensor's stream is being captured into a CUDA graph")

static const char *latest_error(void) {
  return message;
}

static const char *cards(void) {
  const char *visible = getenv("CUDA_VISIBLE_DEVICES");
  return visible ? visible : "0,1";
}

static coord_status count_devices(int *count) {
  if (getenv("STRICT_OLD_DRIVER"))
    return refusal(COORD_IO, "the driver is too old");
  *count = cards()[0] != '\0';
  for (const char *at = cards(); *at; at++)
    *count += *at == ',';
  return COORD_OK;
}

static int current(void) {
  return current_device;
}

static int exchange_capture_mode(int mode) {
  int before = capture_mode;
  capture_mode = mode;
  return before;
}

static coord_status identify(int device, char uuid[UUID_BYTES]) {
  const char *card = cards();
  for (; device; device--)
    card += strcspn(card, ",") + 1;
  memset(uuid, 0, UUID_BYTES);
  (void)snprintf(uuid, UUID_BYTES, "%.*s", (int)strcspn(card, ","), card);
  return COORD_OK;
}

static coord_status free_memory(int device, uint64_t *bytes) {
  FALLIBLE;
  *bytes = memory_capacity - memory_used;
  return COORD_OK;
}

static coord_status owns(int device, const void *data, bool *answer) {
  FALLIBLE;
  *answer = region_device(data) == device;
  return COORD_OK;
}

static coord_status stream_new(int device, void **stream) {
  FALLIBLE;
  *stream = stream_make(device);
  return COORD_OK;
}

static coord_status stream_wait(int device, void *stream, void *handle) {
  FALLIBLE_ON(stream);
  const struct event *event = handle;
  if (event->opened)
    violation("a stream waits for another process, and would for ever if that one died");
  stream_queue(
      stream,
      (struct work){.device = device, .awaited = event->stream, .awaited_count = event->count});
  return COORD_OK;
}

static coord_status stream_query(int device, void *handle, bool *idle) {
  FALLIBLE_ON(handle);
  const struct stream *stream = stream_of(device, handle);
  *idle = stream_has_done(stream, stream_given(stream));
  return COORD_OK;
}

static coord_status allocate(int device, uint64_t size, void **data) {
  FALLIBLE;
  return region_new(REGION_OWN, device, size, data);
}

static void release(int device, void *data) {
  LOCKED;
  region_free(REGION_OWN, device, data);
}

static coord_status locate(int device, const void *data, struct extent *extent) {
  FALLIBLE;
  return region_locate(data, extent);
}

static coord_status export_memory(int device, void *base, struct handle *handle) {
  FALLIBLE;
  region_export(base, handle);
  return COORD_OK;
}

static coord_status open_memory(int device, const struct handle *handle, void **data) {
  FALLIBLE;
  return region_open(device, handle, data);
}

static void close_memory(int device, void *data) {
  LOCKED;
  region_free(REGION_OPENED, device, data);
}

static coord_status pin(int device, uint64_t size, void **data) {
  FALLIBLE;
  return region_new(REGION_PINNED, device, size, data);
}

static coord_status register_host(int device, void *data, uint64_t size) {
  FALLIBLE;
  return region_register(data, size);
}

static void unregister_host(int device, void *data) {
  LOCKED;
  region_free(REGION_REGISTERED, -1, data);
}

static struct event *make_event(int device, int file, bool opened) {
  struct event *event = malloc(sizeof *event);
  void *records =
      file < 0 ? NULL
               : mmap(NULL, sizeof(struct records), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  if (!event || records == MAP_FAILED)
    violation("the host is out of memory");
  *event = (struct event){.device = device, .records = records, .file = file, .opened = opened};
  list_append(&events, &event->node);
  return event;
}

static coord_status event_new(int device, struct handle *handle, void **event) {
  FALLIBLE;
  *event = make_event(device, handle ? exported_file(sizeof(struct records), handle) : -1, false);
  return COORD_OK;
}

static coord_status open_event(int device, const struct handle *handle, void **event) {
  FALLIBLE;
  uint64_t size = 0;
  int file = imported_file(handle, &size, NULL);
  if (file < 0)
    return refusal(COORD_IO, "the handle is this process's own, or its exporter has gone");
  *event = make_event(device, file, true);
  return COORD_OK;
}

static void event_free(int device, void *handle) {
  LOCKED;
  struct event *event = handle;
  if (event->records) {
    stream_await(event->stream, event->count);
    munmap(event->records, sizeof *event->records);
    close(event->file);
  }
  list_remove(&event->node);
  free(event);
}

static void run_record(const struct work *work) {
  ((struct records *)work->to)->done = work->count;
}

static coord_status event_record(int device, void *stream, void *handle) {
  FALLIBLE_ON(stream);
  struct event *event = handle;
  if (event->device != device || event->opened)
    violation("an event was recorded on a stream of another device or process");
  if (event->records)
    stream_queue(stream, (struct work){.run = run_record,
                                       .device = device,
                                       .to = event->records,
                                       .count = ++event->records->queued});
  event->stream = stream_of(device, stream);
  event->count = stream_given(event->stream);
  return COORD_OK;
}

static coord_status event_query(int device, void *handle, bool *done) {
  FALLIBLE;
  const struct event *event = handle;
  *done = event->opened ? event->records->done == event->records->queued
                        : stream_has_done(event->stream, event->count);
  return COORD_OK;
}

static coord_status event_wait(int device, void *handle) {
  FALLIBLE;
  const struct event *event = handle;
  if (event->opened)
    violation("the host waits for another process, and would for ever if that one died");
  stream_await(event->stream, event->count);
  return COORD_OK;
}

static coord_status copy(int device, void *stream, void *to, int source, const void *from,
                         uint64_t size) {
  FALLIBLE;
  stream_queue(stream, (struct work){{0}, run_copy, device, source, to, from, .size = size});
  return COORD_OK;
}

/* A kernel's copies have no order, so they are made from the last to the first. */
static coord_status copy_many(int device, void *stream, const struct copies *copies) {
  FALLIBLE;
  for (const struct copy *each = copies->each + copies->count; each-- != copies->each;) {
    if (each->size > SMALL_TENSOR)
      violation("a copy is too long for the kernel");
    stream_queue(stream,
                 (struct work){
                     {0}, run_copy_kernel, device, .to = each->to, each->from, .size = each->size});
  }
  return COORD_OK;
}

static coord_status fill(int device, void *stream, void *to, uint64_t count, size_t size,
                         uint64_t bits) {
  FALLIBLE;
  stream_queue(stream, (struct work){{0}, run_fill, device, .to = to, NULL, count, size, bits});
  return COORD_OK;
}

static coord_status combine(int device, void *stream, const struct combine *job) {
  FALLIBLE;
  struct combine *kept = malloc(sizeof *kept);
  if (!kept || job->inputs < 1 || job->inputs > MOST_INPUTS)
    violation("a kernel cannot have that many inputs");
  *kept = *job;
  stream_queue(stream, (struct work){{0}, run_combine, device, .to = job->out, .job = kept});
  return COORD_OK;
}

static coord_status sum(int device, void *stream, coord_dtype dtype, const void *data,
                        uint64_t count, union number *parts) {
  FALLIBLE;
  stream_queue(stream,
               (struct work){{0}, run_sum, device, .to = parts, data, count, .dtype = dtype});
  return COORD_OK;
}

COORD_API const struct plugin *coord_device_plugin(void);

const struct plugin *coord_device_plugin(void) {
  static const struct plugin plugin = {PLUGIN_VERSION,
                                       latest_error,
                                       count_devices,
                                       current,
                                       exchange_capture_mode,
                                       identify,
                                       free_memory,
                                       owns,
                                       stream_new,
                                       stream_wait,
                                       stream_query,
                                       allocate,
                                       release,
                                       locate,
                                       export_memory,
                                       open_memory,
                                       close_memory,
                                       pin,
                                       register_host,
                                       unregister_host,
                                       event_new,
                                       open_event,
                                       event_free,
                                       event_record,
                                       event_query,
                                       event_wait,
                                       copy,
                                       copy_many,
                                       fill,
                                       combine,
                                       sum};
  return &plugin;
}
