/* Durable keys, in a database (os/storage/database.h) that is made at the first save.
 *
 * One thread does the writing, so the hub never waits for the disk; saves that queue up share a
 * transaction. */
#ifndef OS_STORAGE_STORAGE_H
#define OS_STORAGE_STORAGE_H

#include "os/os.h"

/* Loads the file if it exists. One that is damaged or newer is refused, and left as it is. */
coord_status storage_open(struct driver *driver, const char *path);
coord_status storage_save(struct driver *driver, const char *key, size_t size,
                          const coord_value *value);

/* Waits for the saves that have been asked for. */
void storage_free(struct storage *storage);

#endif
