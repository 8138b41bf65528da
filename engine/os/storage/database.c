#include "os/storage/database.h"

#include "os/os.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <sqlite3.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#define FORMAT 1
#define APPLICATION 1668248164 /* "cord" */
#define TEXT(number) #number
#define SET(pragma, number) "PRAGMA " pragma " = " TEXT(number) ";"

enum { PATH_BYTES = NAME_MAX + 64 };

/* SQLite takes no path longer than 512 bytes. So it is given a short path through /proc/self/fd,
 * and a VFS that does not resolve that path. The VFS takes no locks, because SQLite fails on a
 * mount that has none; `lock_file` locks the file where that is possible. */
struct database {
  int folder;
  char path[PATH_BYTES], journal[PATH_BYTES], temporary[PATH_BYTES];
  char vfs_name[32];
  sqlite3_vfs vfs;
  sqlite3 *connection;
  int file; /* -1 until there is one */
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

static int leave_unresolved(sqlite3_vfs *vfs, const char *path, int size, char *full) {
  return snprintf(full, (size_t)size, "%s", path) < size ? SQLITE_OK : SQLITE_CANTOPEN;
}

static bool run(struct database *database, const char *sql) {
  return sqlite3_exec(database->connection, sql, NULL, NULL, NULL) == SQLITE_OK;
}

static bool connect_to(struct database *database, const char *path, int flags) {
  const sqlite3_vfs *usual = database->vfs.zName ? NULL : sqlite3_vfs_find("unix-none");
  if (usual) {
    database->vfs = *usual;
    database->vfs.zName = database->vfs_name;
    database->vfs.xFullPathname = leave_unresolved;
    sqlite3_vfs_register(&database->vfs, false);
  }
  return sqlite3_open_v2(path, &database->connection, SQLITE_OPEN_READWRITE | flags,
                         database->vfs_name) == SQLITE_OK &&
         run(database, "PRAGMA locking_mode = EXCLUSIVE; PRAGMA synchronous = FULL");
}

/* What has not been committed is rolled back. */
static void disconnect(struct database *database) {
  if (database->connection)
    sqlite3_close(database->connection);
  database->connection = NULL;
}

static coord_status fail(struct database *database) {
  int error = sqlite3_system_errno(database->connection);
  int code = sqlite3_errcode(database->connection);
  const char *text = sqlite3_errmsg(database->connection);
  coord_status status = error && (code == SQLITE_IOERR || code == SQLITE_CANTOPEN)
                            ? os_fail(error, "%s", text)
                            : FAIL(COORD_IO, "%s", text);
  disconnect(database);
  return status;
}

/* Only what is wrong with the file's contents is called damage. */
static coord_status fail_to_read(struct database *database) {
  int code = sqlite3_errcode(database->connection);
  return code == SQLITE_CORRUPT || code == SQLITE_NOTADB || code == SQLITE_ERROR
             ? FAIL(COORD_INVALID, "it is damaged: %s", sqlite3_errmsg(database->connection))
             : FAIL(code == SQLITE_NOMEM ? COORD_LIMIT : COORD_IO, "it could not be read: %s",
                    sqlite3_errmsg(database->connection));
}

static coord_status query_integer(struct database *database, const char *sql, int64_t *answer) {
  sqlite3_stmt *statement = NULL;
  bool answered =
      sqlite3_prepare_v2(database->connection, sql, -1, &statement, NULL) == SQLITE_OK &&
      sqlite3_step(statement) == SQLITE_ROW;
  *answer = answered ? sqlite3_column_int64(statement, 0) : 0;
  coord_status status = answered ? COORD_OK : fail_to_read(database);
  sqlite3_finalize(statement);
  return status;
}

static coord_status check(struct database *database) {
  int64_t answer = 0;
  TRY(query_integer(database, "PRAGMA application_id", &answer));
  if (answer != APPLICATION)
    return FAIL(COORD_INVALID, "it is not a database of coord's keys");
  TRY(query_integer(database, "PRAGMA user_version", &answer));
  if (answer != FORMAT)
    return FAIL(COORD_INVALID, "it has format %d, from a newer release; coord %s reads format %d",
                (int)answer, coord_version(), FORMAT);
  TRY(query_integer(database,
                    "SELECT count(*) FROM pragma_integrity_check WHERE integrity_check != 'ok'",
                    &answer));
  return answer ? FAIL(COORD_INVALID, "it is damaged: its pages do not agree") : COORD_OK;
}

static coord_status visit_rows(struct database *database, sqlite3_stmt *rows, database_visit *visit,
                               void *context) {
  int result = SQLITE_OK;
  while ((result = sqlite3_step(rows)) == SQLITE_ROW) {
    const char *key = sqlite3_column_blob(rows, 0);
    size_t size = (size_t)sqlite3_column_bytes(rows, 0);
    coord_value value = {.bytes = sqlite3_column_blob(rows, 1)};
    value.size = (uint64_t)sqlite3_column_bytes(rows, 1);
    if (checksum(key, size, &value) != sqlite3_column_int64(rows, 2))
      return FAIL(COORD_INVALID, "it is damaged: a key does not match its checksum");
    TRY(visit(context, key, size, &value));
  }
  return result == SQLITE_DONE ? COORD_OK : fail_to_read(database);
}

/* Keeps other users of SQLite out, if the file system supports locks. */
static coord_status lock_file(struct database *database) {
  database->file = open(database->path, O_RDWR | O_CLOEXEC);
  if (database->file < 0)
    return os_fail(errno, "it could not be read");
  if (fcntl(database->file, F_OFD_SETLK, &(struct flock){.l_type = F_WRLCK}) != 0 &&
      errno == EAGAIN)
    return FAIL(COORD_IO, "it could not be read: another program has locked it");
  return COORD_OK;
}

static coord_status load(struct database *database, database_visit *visit, void *context) {
  struct stat file;
  sqlite3_stmt *rows = NULL;
  bool exists = stat(database->path, &file) == 0;
  if (!exists && errno != ENOENT)
    return os_fail(errno, "it could not be read");
  if (!exists && access(database->journal, F_OK) != 0)
    return COORD_OK;
  if (!exists || !file.st_size)
    return FAIL(COORD_INVALID, "it is damaged: the file is %s",
                exists ? "empty" : "gone, and only its journal is left");
  TRY(lock_file(database));
  if (!connect_to(database, database->path, 0))
    return fail_to_read(database);
  TRY(check(database));
  if (sqlite3_prepare_v2(database->connection, "SELECT path, value, sum FROM keys", -1, &rows,
                         NULL) != SQLITE_OK)
    return fail_to_read(database);
  coord_status status = visit_rows(database, rows, visit, context);
  sqlite3_finalize(rows);
  return status;
}

static void name_file(const struct database *database, char *path, const char *name,
                      const char *ending) {
  (void)snprintf(path, PATH_BYTES, "/proc/self/fd/%d/./%.*s%s", database->folder, NAME_MAX, name,
                 ending);
}

coord_status database_open(const char *path, database_visit *visit, void *context,
                           struct database **made) {
  const char *slash = strrchr(path, '/');
  const char *name = slash ? slash + 1 : path;
  struct database *database = *made = calloc(1, sizeof *database);
  if (!database)
    return FAIL_MEMORY();
  database->file = -1;
  char *folder = text_copy(path, (size_t)(name - path));
  database->folder = folder ? open(slash ? folder : ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC) : -1;
  int error = errno;
  free(folder);
  if (database->folder < 0)
    return os_fail(error, "its folder could not be opened");
  name_file(database, database->path, name, "");
  name_file(database, database->journal, name, "-journal");
  name_file(database, database->temporary, name, ".coord-draft");
  (void)snprintf(database->vfs_name, sizeof database->vfs_name, "coord-%p", (void *)database);
  return load(database, visit, context);
}

void database_free(struct database *database) {
  if (!database)
    return;
  disconnect(database);
  if (database->vfs.zName)
    sqlite3_vfs_unregister(&database->vfs);
  descriptor_close(database->file);
  descriptor_close(database->folder);
  free(database);
}

/* SQLite would go on writing to a file that has been unlinked, and no later run would find those
 * keys. */
static coord_status check_in_place(const struct database *database) {
  struct stat file;
  struct stat held;
  bool found = stat(database->path, &file) == 0;
  if (!found && errno != ENOENT)
    return os_fail(errno, "the file of durable keys cannot be found");
  if (found ? fstat(database->file, &held) == 0 && file.st_ino == held.st_ino : database->file < 0)
    return COORD_OK;
  return FAIL(COORD_IO, "the file of durable keys, or the run directory, has been %s",
              found ? "replaced" : "removed");
}

static coord_status create(struct database *database) {
  static const char schema[] =
      "PRAGMA journal_mode = MEMORY; BEGIN;"
      "CREATE TABLE keys (path BLOB PRIMARY KEY, value BLOB, sum INTEGER);" SET(
          "application_id", APPLICATION) SET("user_version", FORMAT) "COMMIT";
  unlink(database->temporary);
  bool made =
      connect_to(database, database->temporary, SQLITE_OPEN_CREATE) && run(database, schema);
  coord_status status = made ? COORD_OK : fail(database);
  disconnect(database);
  if (made && rename(database->temporary, database->path) != 0)
    status = os_fail(errno, "the database could not be put in place");
  if (status != COORD_OK)
    unlink(database->temporary);
  (void)fsync(database->folder); /* some file systems refuse it, and need none */
  return status == COORD_OK ? lock_file(database) : status;
}

coord_status database_begin(struct database *database) {
  TRY(check_in_place(database));
  if (database->file < 0)
    TRY(create(database));
  if (!database->connection && !connect_to(database, database->path, 0))
    return fail(database);
  return run(database, "BEGIN IMMEDIATE") ? COORD_OK : fail(database);
}

coord_status database_put(struct database *database, const char *key, size_t size,
                          const coord_value *value) {
  const char *sql = value ? "INSERT OR REPLACE INTO keys VALUES (?1, ?2, ?3)"
                          : "DELETE FROM keys WHERE path = ?1";
  sqlite3_stmt *statement = NULL;
  bool written = sqlite3_prepare_v2(database->connection, sql, -1, &statement, NULL) == SQLITE_OK &&
                 sqlite3_bind_blob(statement, 1, key, (int)size, SQLITE_STATIC) == SQLITE_OK;
  if (written && value)
    written =
        sqlite3_bind_blob64(statement, 2, value->bytes, value->size, SQLITE_STATIC) == SQLITE_OK &&
        sqlite3_bind_int64(statement, 3, checksum(key, size, value)) == SQLITE_OK;
  written = written && sqlite3_step(statement) == SQLITE_DONE;
  sqlite3_finalize(statement);
  return written ? COORD_OK : fail(database);
}

coord_status database_commit(struct database *database) {
  return run(database, "COMMIT") ? check_in_place(database) : fail(database);
}
