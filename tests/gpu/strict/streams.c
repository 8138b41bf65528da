/* Streams, and the thread that does their work. */
#include "strict.h"

#include <signal.h>
#include <stdlib.h>
#include <time.h>

enum { MOST_DEVICES = 8, LATENESS_NS = 200000, BILLION = 1000000000 };

struct stream {
  struct list node, works;
  int device;
  uint64_t given, done;
  bool destroyed, blocked;
};

void *stream_captured;
static struct list streams;
static struct stream *defaults[MOST_DEVICES];
static pthread_cond_t queued = PTHREAD_COND_INITIALIZER;
static pthread_cond_t advanced = PTHREAD_COND_INITIALIZER;
static bool started, holding;
static int64_t resumes;

static int64_t now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec * BILLION + time.tv_nsec;
}

static struct work *next_of(const struct stream *stream) {
  struct work *work = LIST_HEAD_OF(&stream->works, struct work, in_stream);
  return work && !holding && !stream->blocked && stream_has_done(work->awaited, work->awaited_count)
             ? work
             : NULL;
}

/* Of the streams that can go on, the one whose next work was queued last; or if the work of all has
 * been delayed, the one whose delay ends first. */
static struct stream *newest(void) {
  struct stream *found = NULL;
  struct stream *delayed = NULL;
  int64_t soon = now() + LATENESS_NS;
  LIST_EACH (struct stream, stream, &streams, node) {
    const struct work *work = next_of(stream);
    if (work && work->due > soon && (!delayed || work->due < next_of(delayed)->due))
      delayed = stream;
    else if (work && work->due <= soon && (!found || work->due > next_of(found)->due))
      found = stream;
  }
  return found ? found : delayed;
}

static void advance(struct stream *stream) {
  struct work *work = LIST_POP(&stream->works, struct work, in_stream);
  if (work->run)
    work->run(work);
  free(work->job);
  free(work);
  stream->done++;
  pthread_cond_broadcast(&advanced);
}

static _Noreturn void *serve(void *unused) {
  for (pthread_mutex_lock(&strict_lock);;) {
    struct stream *stream = newest();
    struct work *work = stream ? next_of(stream) : NULL;
    if (!work) {
      pthread_cond_wait(&queued, &strict_lock);
    } else if (work->due > now()) {
      struct timespec due = {work->due / BILLION, work->due % BILLION};
      pthread_cond_clockwait(&queued, &strict_lock, CLOCK_MONOTONIC, &due);
    } else {
      advance(stream);
    }
  }
}

static void start_thread(void) {
  pthread_t thread;
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  if (pthread_create(&thread, NULL, serve, NULL) != 0)
    violation("the host cannot start a thread");
  pthread_sigmask(SIG_SETMASK, &before, NULL);
  pthread_detach(thread);
  started = true;
}

struct stream *stream_make(int device) {
  struct stream *stream = calloc(1, sizeof *stream);
  if (!stream || device >= MOST_DEVICES)
    violation("a stream cannot be made");
  if (!started)
    start_thread();
  stream->device = device;
  list_append(&streams, &stream->node);
  return stream;
}

void stream_destroy(struct stream *stream) {
  stream->destroyed = true;
}

/* 1 and 2 are CUDA's other names for a default stream. */
struct stream *stream_of(int device, void *stream) {
  if ((uintptr_t)stream <= 2)
    return defaults[device] ? defaults[device] : (defaults[device] = stream_make(device));
  LIST_EACH (struct stream, each, &streams, node)
    if (each == stream && each->device == device && !each->destroyed)
      return each;
  violation("a stream was used that is not the device's, or has been destroyed");
}

void stream_queue(void *handle, struct work work) {
  struct stream *stream = stream_of(work.device, handle);
  struct work *kept = malloc(sizeof *kept);
  if (!kept)
    violation("the host is out of memory");
  *kept = work;
  kept->due = (resumes > now() ? resumes : now()) + LATENESS_NS;
  if (list_empty(&stream->works))
    pthread_cond_signal(&queued);
  list_append(&stream->works, &kept->in_stream);
  stream->given++;
}

uint64_t stream_given(const struct stream *stream) {
  return stream->given;
}

bool stream_has_done(const struct stream *stream, uint64_t count) {
  return !stream || stream->done >= count;
}

void stream_await(const struct stream *stream, uint64_t count) {
  while (!stream_has_done(stream, count))
    pthread_cond_wait(&advanced, &strict_lock);
}

bool streams_use(const char *data, uint64_t size) {
  LIST_EACH (struct stream, stream, &streams, node) {
    LIST_EACH (struct work, work, &stream->works, in_stream) {
      bool uses = (uintptr_t)work->to - (uintptr_t)data < size ||
                  (uintptr_t)work->from - (uintptr_t)data < size;
      for (int i = 0; work->job && i < work->job->inputs; i++)
        uses |= (uintptr_t)work->job->in[i] - (uintptr_t)data < size;
      if (uses)
        return true;
    }
  }
  return false;
}

void streams_await_unused(const char *data, uint64_t size) {
  while (streams_use(data, size))
    pthread_cond_wait(&advanced, &strict_lock);
}

void streams_delay(double seconds) {
  resumes = now() + (int64_t)(seconds * BILLION);
}

void streams_block_first(bool blocked) {
  LIST_HEAD_OF(&streams, struct stream, node)->blocked = blocked;
  pthread_cond_signal(&queued);
}

void streams_hold(bool held) {
  holding = held;
  pthread_cond_signal(&queued);
}
