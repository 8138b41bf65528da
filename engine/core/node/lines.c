#include "core/node/lines.h"

#include "base/error.h"

#include <string.h>

static coord_status end_line(struct lines *lines, struct bytes *whole) {
  TRY(bytes_reserve(whole, lines->partial.size + 1));
  TRY(bytes_append(whole, lines->partial.data, lines->partial.size));
  lines->partial.size = 0;
  lines->returned = lines->redrawn = false;
  return bytes_append(whole, "\n", 1);
}

/* Takes bytes that hold no carriage return. */
static coord_status feed_plain(struct lines *lines, const char *data, size_t size,
                               struct bytes *whole) {
  if (size && lines->returned && data[0] != '\n') {
    lines->partial.size = 0;
    lines->returned = false;
  }
  size_t ended = size;
  while (ended && data[ended - 1] != '\n')
    ended--;
  if (ended) {
    TRY(bytes_append(&lines->partial, data, ended - 1));
    TRY(end_line(lines, whole));
  }
  TRY(bytes_append(&lines->partial, data + ended, size - ended));
  return lines->partial.size >= LINE_MAX_BYTES ? end_line(lines, whole) : COORD_OK;
}

coord_status lines_feed(struct lines *lines, const char *data, size_t size, struct bytes *whole) {
  for (const char *stop; size && (stop = memchr(data, '\r', size));) {
    TRY(feed_plain(lines, data, (size_t)(stop - data), whole));
    lines->returned = lines->redrawn = true;
    size -= (size_t)(stop - data) + 1;
    data = stop + 1;
  }
  return feed_plain(lines, data, size, whole);
}

coord_status lines_finish(struct lines *lines, struct bytes *whole) {
  return lines->partial.size ? end_line(lines, whole) : COORD_OK;
}
