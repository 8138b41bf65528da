/* A table as one file: a header, then chunks of rows. docs/formats.md has the format.
 *
 * The header counts the rows, and each chunk's checksum goes on from the one before, so a file
 * that is cut, damaged or rearranged is refused before any row of the faulty chunk is given out. */
#ifndef CORE_PRIMITIVES_PARAMS_SNAPSHOT_H
#define CORE_PRIMITIVES_PARAMS_SNAPSHOT_H

#include "core/primitives/params/rows.h"
#include "core/primitives/params/wire.h"
#include "core/wire/files.h"

enum { SNAPSHOT_VERSION = 1, CHUNK_BYTES = 4 << 20 };

struct snapshot {
  const struct files *files;
  struct file *file;
  const char *path; /* borrowed */
  struct layout layout;
  uint64_t count[SECTIONS], left[SECTIONS]; /* rows in all, and yet to be read */
  uint64_t unread;                          /* bytes */
  uint32_t checksum;
};

/* Takes a snapshot that has its `files`, `path` and `layout`. */
coord_status snapshot_open(struct snapshot *snapshot);

/* The header comes first, from `count`. */
coord_status snapshot_write_header(struct snapshot *snapshot);
coord_status snapshot_write(struct snapshot *snapshot, enum section section,
                            const struct rows *rows);

/* The next chunk; one of no rows at the end of a file that is whole. The caller drops it. */
coord_status snapshot_read(struct snapshot *snapshot, enum section *section, struct rowset *rowset);

void snapshot_close(struct snapshot *snapshot);

#endif
