#include "os/storage/storage.h"

#include "core/primitives/store/store.h"
#include "os/storage/database.h"

#include <assert.h>
#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

struct job {
  struct list node;
  struct message message; /* the key, and its value unless it is removed */
  bool remove;
  char failure[160];
};

struct storage {
  struct os *os;
  struct database *database; /* only the writer thread uses it, once that has started */

  pthread_t thread;
  bool started, ending;
  pthread_mutex_t lock;
  pthread_cond_t work;
  struct list waiting, done;
  int descriptor;
  struct event *readable;
};

static coord_status load_key(void *hub, const char *key, size_t size, const coord_value *value) {
  return store_load(hub, key, size, value);
}

coord_status storage_open(struct driver *driver, const char *path) {
  struct os *os = os_of(driver);
  if (os->storage)
    return FAIL(COORD_EXISTS, "this run has its database of durable keys already");
  struct storage *storage = os->storage = calloc(1, sizeof *storage);
  if (!storage)
    return FAIL_MEMORY();
  *storage = (struct storage){.os = os, .descriptor = -1};
  pthread_mutex_init(&storage->lock, NULL);
  pthread_cond_init(&storage->work, NULL);
  coord_status status = database_open(path, load_key, os->node->hub, &storage->database);
  if (status == COORD_OK)
    return COORD_OK;
  storage_free(storage);
  os->storage = NULL;
  return FAIL(status, "the durable keys in %.1500s cannot be used: %s", path,
              coord_error_message());
}

static coord_status write_jobs(struct database *database, struct list *jobs) {
  TRY(database_begin(database));
  LIST_EACH (struct job, job, jobs, node)
    TRY(database_put(database, job->message.name, job->message.name_size,
                     job->remove ? NULL : &job->message.value[0]));
  return database_commit(database);
}

static void write_or_fail(struct storage *storage, struct list *jobs) {
  if (write_jobs(storage->database, jobs) != COORD_OK)
    LIST_EACH (struct job, job, jobs, node)
      (void)snprintf(job->failure, sizeof job->failure, "%s", coord_error_message());
}

static void *write_until_ended(void *argument) {
  struct storage *storage = argument;
  pthread_mutex_lock(&storage->lock);
  while (!storage->ending || !list_empty(&storage->waiting)) {
    struct list jobs;
    if (list_empty(&storage->waiting)) {
      pthread_cond_wait(&storage->work, &storage->lock);
      continue;
    }
    list_take(&jobs, &storage->waiting);
    pthread_mutex_unlock(&storage->lock);
    write_or_fail(storage, &jobs);
    pthread_mutex_lock(&storage->lock);
    for (struct job *job; (job = LIST_POP(&jobs, struct job, node));)
      list_append(&storage->done, &job->node);
    (void)eventfd_write(storage->descriptor, 1);
  }
  pthread_mutex_unlock(&storage->lock);
  return NULL;
}

static void free_job(struct job *job) {
  message_drop(&job->message);
  free(job);
}

static void on_done(evutil_socket_t descriptor, short what, void *argument) {
  struct storage *storage = argument;
  struct list jobs;
  eventfd_t count = 0;
  (void)eventfd_read(descriptor, &count);
  pthread_mutex_lock(&storage->lock);
  list_take(&jobs, &storage->done);
  pthread_mutex_unlock(&storage->lock);
  storage->os->progress = true;
  for (struct job *job; (job = LIST_POP(&jobs, struct job, node));) {
    store_saved(storage->os->node->hub, job->message.name, job->message.name_size,
                job->failure[0] ? job->failure : NULL);
    free_job(job);
  }
}

static coord_status start_thread(struct storage *storage) {
  sigset_t all;
  sigset_t before;
  if (storage->descriptor < 0 && (storage->descriptor = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC)) < 0)
    return os_fail(errno, "durable keys cannot be saved");
  if (!storage->readable &&
      !(storage->readable = os_watch(storage->os, storage->descriptor, EV_READ, on_done, storage)))
    return FAIL_MEMORY();
  sigfillset(&all); /* signals stay with the application's threads */
  pthread_sigmask(SIG_SETMASK, &all, &before);
  int error = pthread_create(&storage->thread, NULL, write_until_ended, storage);
  pthread_sigmask(SIG_SETMASK, &before, NULL);
  storage->started = !error;
  return error ? os_fail(error, "durable keys cannot be saved") : COORD_OK;
}

coord_status storage_save(struct driver *driver, const char *key, size_t size,
                          const coord_value *value) {
  struct storage *storage = os_of(driver)->storage;
  struct message message = {.name = key, .name_size = (uint32_t)size};
  if (!storage)
    return FAIL(COORD_INVALID, "durable keys need a run directory, and this run has none");
  if (!storage->started)
    TRY(start_thread(storage));
  if (value)
    message.value[0] = *value;
  struct job *job = calloc(1, sizeof *job);
  if (!job || message_keep(&job->message, &message) != COORD_OK) {
    free(job);
    return FAIL_MEMORY();
  }
  job->remove = !value;
  pthread_mutex_lock(&storage->lock);
  list_append(&storage->waiting, &job->node);
  pthread_cond_signal(&storage->work);
  pthread_mutex_unlock(&storage->lock);
  return COORD_OK;
}

void storage_free(struct storage *storage) {
  if (!storage)
    return;
  if (storage->started) {
    pthread_mutex_lock(&storage->lock);
    storage->ending = true;
    pthread_cond_signal(&storage->work);
    pthread_mutex_unlock(&storage->lock);
    pthread_join(storage->thread, NULL);
  }
  assert(list_empty(&storage->waiting));
  database_free(storage->database);
  for (struct job *job; (job = LIST_POP(&storage->done, struct job, node));)
    free_job(job);
  os_unwatch(storage->os, storage->readable, storage->descriptor);
  pthread_mutex_destroy(&storage->lock);
  pthread_cond_destroy(&storage->work);
  free(storage);
}
