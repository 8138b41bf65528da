/* The strict test device: a plug-in with no GPU behind it, which allows only what CUDA promises.
 *
 * Its memory faults when the host touches it, and starts out as rubbish. Work is done late, by a
 * thread that keeps each stream's order and otherwise prefers the newest. A handle opens only in
 * another process, and its memory turns to rubbish when its exporter dies. Any call can be made to
 * fail. What CUDA leaves undefined aborts the process. */
#ifndef STRICT_H
#define STRICT_H

#include "base/list.h"
#include "tensor/plugin.h"

#include <pthread.h>

enum { RUBBISH = 0xa5 };

/* Held by every call, and by the thread while it works. */
extern pthread_mutex_t strict_lock;

_Noreturn void violation(const char *what);

/* Sets the thread's message. */
coord_status refusal(coord_status status, const char *why);

/* device.c */

/* After `skip` more calls of that name, the next `times` fail. */
void strict_fail(const char *call, int64_t times, int64_t skip);

/* memory.c */

enum region_kind { REGION_POOLED, REGION_SHARED, REGION_OPENED, REGION_PINNED };

extern uint64_t memory_capacity, memory_used;

/* `handle` is written for REGION_SHARED, and read for REGION_OPENED. */
coord_status region_new(enum region_kind kind, int device, uint64_t size, struct handle *handle,
                        void **data);

/* Pooled memory may be used once its stream has come to its allocation. */
void region_enable(void *data);

/* Its room counts as free as soon as its release is queued. */
void region_promise(void *data);
void region_free(enum region_kind kind, int device, void *data);

/* The device that the address is memory of; -1 if none. */
int region_device(const void *data);

/* Where the bytes really are, for work on `device`. */
void *region_reach(int device, const void *data, uint64_t size, bool copying);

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
void stream_queue(void *stream, struct work work);

/* How much work a stream has been given, and whether it has done that much. */
uint64_t stream_given(const struct stream *stream);
bool stream_has_done(const struct stream *stream, uint64_t count);
void stream_await(const struct stream *stream, uint64_t count);

/* Whether any work that is yet to be done names memory in the range. */
bool streams_use(const char *data, uint64_t size);

/* While they are held, no stream moves. */
void streams_hold(bool held);

/* Work that is queued from now on is not done until that time has passed. */
void streams_delay(double seconds);

/* kernels.c */

void run_fill(const struct work *work);
void run_combine(const struct work *work);
void run_sum(const struct work *work);

#endif
