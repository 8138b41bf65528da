#include "core/primitives/params/snapshot.h"

#include "base/error.h"
#include "core/primitives/params/update.h"

#include <inttypes.h>
#include <stdio.h>

#define MAGIC "COORDPAR"
#define CRC32_POLYNOMIAL UINT32_C(0xedb88320)

struct header {
  char magic[8];
  uint32_t version, dtype;
  uint64_t width, count[SECTIONS];
};

struct chunk {
  uint64_t section, count, elements;
};

/* The CRC-32 of zlib, eight bytes at a step. */
static uint32_t crc32_of(uint32_t crc, const unsigned char *data, uint64_t size) {
  uint32_t table[8][256];
  for (uint32_t byte = 0; byte < 256; byte++) {
    table[0][byte] = byte;
    for (int bit = 0; bit < 8; bit++)
      table[0][byte] = table[0][byte] >> 1 ^ (table[0][byte] & 1 ? CRC32_POLYNOMIAL : 0);
  }
  for (int row = 1; row < 8; row++)
    for (int byte = 0; byte < 256; byte++)
      table[row][byte] = table[row - 1][byte] >> 8 ^ table[0][table[row - 1][byte] & 255];
  crc = ~crc;
  for (uint64_t word = 0; size >= sizeof word; data += sizeof word, size -= sizeof word) {
    memcpy(&word, data, sizeof word);
    word ^= crc;
    crc = table[7][word & 255] ^ table[6][word >> 8 & 255] ^ table[5][word >> 16 & 255] ^
          table[4][word >> 24 & 255] ^ table[3][word >> 32 & 255] ^ table[2][word >> 40 & 255] ^
          table[1][word >> 48 & 255] ^ table[0][word >> 56];
  }
  for (; size; data++, size--)
    crc = crc >> 8 ^ table[0][(crc ^ *data) & 255];
  return ~crc;
}

static coord_status put(struct snapshot *snapshot, const void *data, uint64_t size) {
  snapshot->checksum = crc32_of(snapshot->checksum, data, size);
  return snapshot->files->write(snapshot->file, data, size);
}

static coord_status put_checksum(struct snapshot *snapshot) {
  return snapshot->files->write(snapshot->file, &snapshot->checksum, sizeof snapshot->checksum);
}

coord_status snapshot_write_header(struct snapshot *snapshot) {
  struct header header = {.version = SNAPSHOT_VERSION,
                          .dtype = snapshot->layout.dtype,
                          .width = snapshot->layout.width};
  memcpy(header.magic, MAGIC, sizeof header.magic);
  memcpy(header.count, snapshot->count, sizeof header.count);
  TRY(put(snapshot, &header, sizeof header));
  return put_checksum(snapshot);
}

coord_status snapshot_write(struct snapshot *snapshot, enum section section,
                            const struct rows *rows) {
  struct layout layout = section_layout(snapshot->layout, section);
  struct chunk chunk = {section, rows->count, rows->elements};
  if (!rows->count)
    return COORD_OK;
  TRY(put(snapshot, &chunk, sizeof chunk));
  TRY(put(snapshot, rows->keys, rows->count * sizeof *rows->keys));
  if (!layout.width)
    TRY(put(snapshot, rows->lengths, rows->count * sizeof *rows->lengths));
  TRY(put(snapshot, rows->values, rows->elements * coord_dtype_size(layout.dtype)));
  return put_checksum(snapshot);
}

static coord_status damaged(const struct snapshot *snapshot, const char *how) {
  return FAIL(COORD_INVALID, "the snapshot %s is damaged: %s", snapshot->path, how);
}

static coord_status truncated(const struct snapshot *snapshot) {
  return FAIL(COORD_INVALID, "the snapshot %s is truncated: it ends before all its rows",
              snapshot->path);
}

static coord_status take(struct snapshot *snapshot, void *data, uint64_t size) {
  if (size > snapshot->unread)
    return truncated(snapshot);
  snapshot->unread -= size;
  TRY(snapshot->files->read(snapshot->file, data, size));
  snapshot->checksum = crc32_of(snapshot->checksum, data, size);
  return COORD_OK;
}

static coord_status take_checksum(struct snapshot *snapshot) {
  uint32_t expected = snapshot->checksum;
  uint32_t found = 0;
  TRY(take(snapshot, &found, sizeof found));
  snapshot->checksum = expected;
  return found == expected ? COORD_OK : damaged(snapshot, "a checksum is wrong");
}

static const char *layout_text(uint32_t dtype, uint64_t width, char text[64]) {
  const char *name = coord_dtype_name((coord_dtype)dtype);
  name = name ? name : "an unknown dtype";
  if (width)
    (void)snprintf(text, 64, "rows of %s, of width %" PRIu64, name, width);
  else
    (void)snprintf(text, 64, "ragged rows of %s", name);
  return text;
}

coord_status snapshot_open(struct snapshot *snapshot) {
  struct header header = {0};
  char has[64];
  char wanted[64];
  TRY(snapshot->files->open(snapshot->path, &snapshot->file, &snapshot->unread));
  size_t size = snapshot->unread < sizeof header ? snapshot->unread : sizeof header;
  TRY(take(snapshot, &header, size));
  if (memcmp(header.magic, MAGIC, size < sizeof header.magic ? size : sizeof header.magic) != 0)
    return FAIL(COORD_INVALID, "%s is not a snapshot of a parameter table", snapshot->path);
  if (header.version > SNAPSHOT_VERSION)
    return FAIL(COORD_MISMATCH,
                "the snapshot %s has format version %" PRIu32
                ", and coord %s reads version %d: use a newer coord",
                snapshot->path, header.version, coord_version(), SNAPSHOT_VERSION);
  TRY(take_checksum(snapshot));
  if (header.dtype != snapshot->layout.dtype || header.width != snapshot->layout.width)
    return FAIL(COORD_MISMATCH, "the snapshot %s has %s, and the table has %s", snapshot->path,
                layout_text(header.dtype, header.width, has),
                layout_text(snapshot->layout.dtype, snapshot->layout.width, wanted));
  for (int section = 0; section < SECTIONS; section++) {
    if (header.count[section] > snapshot->unread / sizeof(uint64_t))
      return truncated(snapshot);
    snapshot->count[section] = snapshot->left[section] = header.count[section];
  }
  return COORD_OK;
}

coord_status snapshot_read(struct snapshot *snapshot, enum section *section,
                           struct rowset *rowset) {
  struct chunk chunk;
  struct rows *rows = &rowset->rows;
  *rowset = (struct rowset){0};
  if (!snapshot->left[SECTION_VALUES] && !snapshot->left[SECTION_MOMENTS])
    return snapshot->unread ? damaged(snapshot, "it goes on after its last row") : COORD_OK;
  TRY(take(snapshot, &chunk, sizeof chunk));
  if (chunk.section >= SECTIONS || !chunk.count || chunk.count > snapshot->left[chunk.section])
    return damaged(snapshot, "a chunk does not fit the header");
  *section = (enum section)chunk.section;
  struct layout layout = section_layout(snapshot->layout, *section);
  if (chunk.elements > snapshot->unread / coord_dtype_size(layout.dtype))
    return truncated(snapshot);
  TRY(rowset_new(NULL, layout, WITH_BOTH, chunk.count, chunk.elements, rowset));
  TRY(take(snapshot, rows->keys, rows->count * sizeof *rows->keys));
  if (!layout.width)
    TRY(take(snapshot, rows->lengths, rows->count * sizeof *rows->lengths));
  TRY(take(snapshot, rows->values, rows->elements * coord_dtype_size(layout.dtype)));
  TRY(take_checksum(snapshot));
  snapshot->left[*section] -= chunk.count;
  if (rows_read(layout, rowset->part, section_parts(*section), rows) != COORD_OK)
    return damaged(snapshot, coord_error_message());
  return COORD_OK;
}

void snapshot_close(struct snapshot *snapshot) {
  if (snapshot->file)
    snapshot->files->close(snapshot->file);
  snapshot->file = NULL;
}
