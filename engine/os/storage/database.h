/* The file of durable keys. docs/formats.md describes it.
 *
 * The file appears whole or not at all, and each commit is atomic. So anything wrong with an
 * existing file is damage: the file is refused, and not written to. One thread at a time may use
 * it. */
#ifndef OS_STORAGE_DATABASE_H
#define OS_STORAGE_DATABASE_H

#include <coord/value.h>

struct database;

typedef coord_status database_visit(void *context, const char *key, size_t size,
                                    const coord_value *value);

/* Calls `visit` for each key in the file at `path`, if there is one. Fails with INVALID if the file
 * is damaged, is not coord's, or is of a newer format. `database_free` must follow, even if this
 * fails. */
coord_status database_open(const char *path, database_visit *visit, void *context,
                           struct database **database);
void database_free(struct database *database);

/* These make a transaction, which is on disk once it is committed. After a failure, which is IO,
 * nothing of it remains and another may begin. They fail if the file has been removed or replaced.
 * A NULL value removes the key. */
coord_status database_begin(struct database *database);
coord_status database_put(struct database *database, const char *key, size_t size,
                          const coord_value *value);
coord_status database_commit(struct database *database);

#endif
