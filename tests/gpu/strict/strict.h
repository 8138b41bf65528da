/* The strict test device: a plug-in with no GPU behind it, which allows only what CUDA promises.
 *
 * Its memory faults when the host touches it, and starts out as rubbish. Work is done late, by a
 * thread that keeps each stream's order and otherwise prefers the newest. A handle opens only in
 * another process, and its memory turns to rubbish when its exporter dies. Any call can be made to
 * fail. What CUDA leaves undefined aborts the process. The one exception is another library's
 * memory, which that may free while a process has it open, as it may under NVIDIA's driver. */
#ifndef STRICT_H
#define STRICT_H

#include "base/list.h"
#include "tensor/plugin.h"

#include <pthread.h>

enum { RUBBISH = 0xa5 };

/* Held by every call, and by the thread while it works. */
extern pthread_mutex_t strict_lock;

_Noreturn void violation(const char *what);

static inline void strict_unlock(const int *unused) {
  pthread_mutex_unlock(&strict_lock);
}

/* Holds the lock until the calling function returns. */
#define LOCKED                                                                                     \
  __attribute__((cleanup(strict_unlock), unused)) int locked = pthread_mutex_lock(&strict_lock)

/* Sets the thread's message. */
coord_status refusal(coord_status status, const char *why);

/* device.c */

/* The calling thread's. */
extern _Thread_local int current_device, capture_mode;

/* After `skip` more calls of that name, the next `times` fail. Returns whether those that were
 * asked for before have all failed. */
bool strict_fail(const char *call, int64_t times, int64_t skip);

/* memory.c */

enum region_kind {
  REGION_OWN,
  REGION_FOREIGN,      /* another library's */
  REGION_UNEXPORTABLE, /* the same, with no IPC handle */
  REGION_OPENED,
  REGION_PINNED,
  REGION_REGISTERED
};

extern uint64_t memory_capacity, memory_used;

/* Of the first three kinds, or pinned. */
coord_status region_new(enum region_kind kind, int device, uint64_t size, void **data);
coord_status region_open(int device, const struct handle *handle, void **data);
coord_status region_register(void *data, uint64_t size);

/* It waits for work on the device's own memory, as CUDA does. */
void region_free(enum region_kind kind, int device, void *data);

coord_status region_locate(const void *data, struct extent *extent);
void region_export(const void *base, struct handle *handle);

/* The device that the address is memory of; -1 if none. */
int region_device(const void *data);

/* Where the bytes really are, for work on `device`. */
void *region_reach(int device, const void *data, uint64_t size);

/* A GPU goes on using the pages that it pinned, also once others have taken their place. */
void region_check_pages(const void *data);

/* A file that another process can open by `handle`; and the opening, which gives -1 if it fails. */
int exported_file(uint64_t size, struct handle *handle);
int imported_file(const struct handle *handle, uint64_t *size, int *exporter);

/* streams.c */

struct work {
  struct list in_stream;
  void (*run)(const struct work *work);
  int device, source;
  void *to;
  const void *from;
  uint64_t count, size, bits;
  coord_dtype dtype;
  struct combine *job; /* freed with the work */

  struct stream *awaited; /* it is not ready until that has done `awaited_count` pieces of work */
  uint64_t awaited_count;
  int64_t due;
};

/* NULL is the device's default stream. */
struct stream *stream_of(int device, void *stream);
struct stream *stream_make(int device);

/* Its work is still done, and any further use of it is a violation. */
void stream_destroy(struct stream *stream);

/* The stream that some thread is capturing into a graph, or NULL. */
extern void *stream_captured;

void stream_queue(void *stream, struct work work);

/* How much work a stream has been given, and whether it has done that much. */
uint64_t stream_given(const struct stream *stream);
bool stream_has_done(const struct stream *stream, uint64_t count);
void stream_await(const struct stream *stream, uint64_t count);

/* Whether any work that is yet to be done names memory in the range. */
bool streams_use(const char *data, uint64_t size);
void streams_await_unused(const char *data, uint64_t size);

/* While they are held, no stream moves. */
void streams_hold(bool held);
void streams_block_first(bool blocked);

/* Work that is queued from now on is not done until that time has passed. */
void streams_delay(double seconds);

/* library.c */

COORD_API void *strict_allocate(int device, uint64_t size, bool exportable);
COORD_API void strict_free(int device, void *data, bool exportable);
COORD_API void strict_leave_free(uint64_t bytes);
COORD_API void *strict_stream_new(int device);
COORD_API void strict_stream_destroy(void *stream);
COORD_API void strict_set_bytes(int device, void *stream, void *data, uint64_t size, int byte);
COORD_API void strict_copy(int device, void *stream, void *to, const void *from, uint64_t size);
COORD_API void *strict_await(int device, void *stream, const void *data, uint64_t size);
COORD_API void strict_delay(double seconds);
COORD_API void strict_set_device(int device);
COORD_API void strict_capture(void *stream);

/* kernels.c */

void run_copy(const struct work *work);
void run_copy_kernel(const struct work *work);
void run_fill(const struct work *work);
void run_combine(const struct work *work);
void run_sum(const struct work *work);

#endif
