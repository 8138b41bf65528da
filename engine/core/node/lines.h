/* Turns a process's output, in whatever pieces it comes, into whole lines. A carriage return that
 * is not part of a line's end starts the line over, as it does on a terminal. */
#ifndef CORE_NODE_LINES_H
#define CORE_NODE_LINES_H

#include "base/bytes.h"

/* A longer line is split. */
enum { LINE_MAX_BYTES = 16 << 20 };

struct lines {
  struct bytes partial;
  bool returned; /* the last byte was a carriage return */
  bool redrawn;  /* the partial line has had one */
};

/* Appends the lines that `data` completes to `whole`, each with its newline. Fails with LIMIT. */
coord_status lines_feed(struct lines *lines, const char *data, size_t size, struct bytes *whole);

/* Appends the last line, if it had no end. */
coord_status lines_finish(struct lines *lines, struct bytes *whole);

#endif
