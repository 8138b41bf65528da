#include "os/storage.h"

#include "core/store.h"

#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <sqlite3.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

#define FORMAT 1
#define APPLICATION 1668248164 /* "cord" */
#define TEXT(number) #number
#define SET(pragma, number) "PRAGMA " pragma " = " TEXT(number) ";"

struct job {
  struct list node;
  struct message message; /* the key, and its value unless it is removed */
  bool remove;
  char failure[160];
};

struct storage {
  struct os *os;
  char *path;
  sqlite3 *database; /* the thread's, once there is one */
  bool has_table;

  pthread_t thread;
  bool started, ending;
  pthread_mutex_t lock;
  pthread_cond_t work;
  struct list waiting, done;
  int descriptor;
  struct event *readable;
};

static uint64_t add_to_sum(uint64_t sum, const char *data, size_t size) {
  for (size_t i = 0; i < size; i++)
    sum = (sum ^ (unsigned char)data[i]) * UINT64_C(0x100000001b3);
  return sum;
}

static int64_t checksum(const char *key, size_t size, const coord_value *value) {
  return (int64_t)add_to_sum(add_to_sum(UINT64_C(0xcbf29ce484222325), key, size), value->bytes,
                             value->size);
}

static bool run(struct storage *storage, const char *sql) {
  return sqlite3_exec(storage->database, sql, NULL, NULL, NULL) == SQLITE_OK;
}

static bool connect_to(struct storage *storage, int flags) {
  return sqlite3_open_v2(storage->path, &storage->database, SQLITE_OPEN_READWRITE | flags, NULL) ==
             SQLITE_OK &&
         sqlite3_db_config(storage->database, SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1, NULL) ==
             SQLITE_OK &&
         run(storage, "PRAGMA locking_mode = EXCLUSIVE");
}

static bool ask(struct storage *storage, const char *sql, int64_t *answer) {
  sqlite3_stmt *statement = NULL;
  bool answered = sqlite3_prepare_v2(storage->database, sql, -1, &statement, NULL) == SQLITE_OK &&
                  sqlite3_step(statement) == SQLITE_ROW;
  *answer = answered ? sqlite3_column_int64(statement, 0) : 0;
  sqlite3_finalize(statement);
  return answered;
}

static coord_status load_rows(struct storage *storage, sqlite3_stmt *rows) {
  int result = SQLITE_OK;
  while ((result = sqlite3_step(rows)) == SQLITE_ROW) {
    const char *key = sqlite3_column_blob(rows, 0);
    size_t size = (size_t)sqlite3_column_bytes(rows, 0);
    coord_value value = {.bytes = sqlite3_column_blob(rows, 1)};
    value.size = (uint64_t)sqlite3_column_bytes(rows, 1);
    if (checksum(key, size, &value) != sqlite3_column_int64(rows, 2))
      return FAIL(COORD_INVALID, "it is damaged: a key does not match its checksum");
    TRY(store_load(storage->os->node->hub, key, size, &value));
  }
  return result == SQLITE_DONE ? COORD_OK
                               : FAIL(COORD_INVALID, "it is damaged: %s", sqlite3_errstr(result));
}

static coord_status load(struct storage *storage) {
  int64_t application = 0;
  int64_t format = 0;
  int64_t tables = 0;
  int64_t faults = 0;
  sqlite3_stmt *rows = NULL;
  if (!connect_to(storage, 0) || !ask(storage, "PRAGMA application_id", &application) ||
      !ask(storage, "PRAGMA user_version", &format) ||
      !ask(storage, "SELECT count(*) FROM sqlite_master", &tables) ||
      !ask(storage, "SELECT count(*) FROM pragma_quick_check WHERE quick_check != 'ok'", &faults))
    return FAIL(COORD_INVALID, "it is damaged: %s", sqlite3_errmsg(storage->database));
  if (!tables && !format && !application)
    return COORD_OK; /* the run that made it was killed before its first save */
  if (application != APPLICATION)
    return FAIL(COORD_INVALID, "it is not a database of coord's keys");
  if (format != FORMAT)
    return FAIL(COORD_INVALID, "it has format %d, from a newer release; coord %s reads format %d",
                (int)format, coord_version(), FORMAT);
  if (faults || sqlite3_prepare_v2(storage->database, "SELECT path, value, sum FROM keys", -1,
                                   &rows, NULL) != SQLITE_OK)
    return FAIL(COORD_INVALID, "it is damaged");
  coord_status status = load_rows(storage, rows);
  sqlite3_finalize(rows);
  return status;
}

coord_status storage_open(struct driver *driver, const char *path) {
  struct os *os = os_of(driver);
  if (os->storage)
    return FAIL(COORD_EXISTS, "this run has its database of durable keys already");
  struct storage *storage = os->storage = calloc(1, sizeof *storage);
  if (!storage)
    return FAIL_MEMORY();
  *storage = (struct storage){.os = os, .descriptor = -1, .path = text_copy(path, strlen(path))};
  pthread_mutex_init(&storage->lock, NULL);
  pthread_cond_init(&storage->work, NULL);
  coord_status status = storage->path ? COORD_OK : FAIL_MEMORY();
  if (status == COORD_OK && access(path, F_OK) == 0)
    status = load(storage);
  if (status == COORD_OK)
    return COORD_OK;
  storage_free(storage);
  os->storage = NULL;
  return FAIL(status, "the durable keys in %s cannot be used: %s", path, coord_error_message());
}

static bool write_job(struct storage *storage, const struct job *job) {
  const struct message *message = &job->message;
  const coord_value *value = &message->value[0];
  const char *sql = job->remove ? "DELETE FROM keys WHERE path = ?1"
                                : "INSERT OR REPLACE INTO keys VALUES (?1, ?2, ?3)";
  sqlite3_stmt *statement = NULL;
  bool written = sqlite3_prepare_v2(storage->database, sql, -1, &statement, NULL) == SQLITE_OK &&
                 sqlite3_bind_blob(statement, 1, message->name, (int)message->name_size,
                                   SQLITE_STATIC) == SQLITE_OK;
  if (written && !job->remove)
    written =
        sqlite3_bind_blob64(statement, 2, value->bytes, value->size, SQLITE_STATIC) == SQLITE_OK &&
        sqlite3_bind_int64(statement, 3, checksum(message->name, message->name_size, value)) ==
            SQLITE_OK;
  written = written && sqlite3_step(statement) == SQLITE_DONE;
  sqlite3_finalize(statement);
  return written;
}

static bool write_jobs(struct storage *storage, struct list *jobs) {
  if (!storage->database && !connect_to(storage, SQLITE_OPEN_CREATE))
    return false;
  if (!storage->has_table && !run(storage, "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL"))
    return false;
  if (!run(storage, "BEGIN IMMEDIATE") ||
      (!storage->has_table &&
       !run(storage, SET("application_id", APPLICATION)
                         SET("user_version", FORMAT) "CREATE TABLE IF NOT EXISTS keys (path BLOB "
                                                     "PRIMARY KEY, value BLOB, sum INTEGER)")))
    return false;
  LIST_EACH (struct job, job, jobs, node)
    if (!write_job(storage, job))
      return false;
  if (!run(storage, "COMMIT"))
    return false;
  storage->has_table = true;
  return true;
}

static void write_or_fail(struct storage *storage, struct list *jobs) {
  if (write_jobs(storage, jobs))
    return;
  LIST_EACH (struct job, job, jobs, node)
    (void)snprintf(job->failure, sizeof job->failure, "%s", sqlite3_errmsg(storage->database));
  sqlite3_close(storage->database); /* it rolls back, and the next save starts afresh */
  storage->database = NULL;
  storage->has_table = false;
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
  sigfillset(&all); /* the host's signals stay with the host's threads */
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
  if (storage->has_table) /* a run that has written leaves one whole file */
    sqlite3_db_config(storage->database, SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 0, NULL);
  sqlite3_close(storage->database);
  for (struct job *job; (job = LIST_POP(&storage->done, struct job, node));)
    free_job(job);
  os_unwatch(storage->readable, storage->descriptor);
  pthread_mutex_destroy(&storage->lock);
  pthread_cond_destroy(&storage->work);
  free(storage->path);
  free(storage);
}
