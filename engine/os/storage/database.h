/* The file of durable keys. docs/formats.md describes it.
 *
 * It appears whole or not at all, and a commit is in that one file, so whatever is wrong with one
 * that exists is damage: it is refused, and not written to. One thread at a time may use it. */
#ifndef OS_STORAGE_DATABASE_H
#define OS_STORAGE_DATABASE_H

#include <coord/value.h>

struct database;

typedef coord_status database_visit(void *context, const char *key, size_t size,
                                    const coord_value *value);

/* Visits the keys at `path`, if there is a file. INVALID if it is damaged, foreign or newer.
 * `database_free` follows, also if this fails. */
coord_status database_open(const char *path, database_visit *visit, void *context,
                           struct database **database);
void database_free(struct database *database);

/* A transaction, which is on the disk once it is committed. After a failure, with IO, nothing of it
 * remains and another may begin. Each fails while the file is removed or replaced. A NULL value
 * removes the key. */
coord_status database_begin(struct database *database);
coord_status database_put(struct database *database, const char *key, size_t size,
                          const coord_value *value);
coord_status database_commit(struct database *database);

#endif
