#include "core/flags.h"

#include "base/limits.h"
#include "core/objects.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

struct flags {
  struct object object;
  int64_t rows, cols;
  bool init;
  uint64_t
      *changed; /* a bit for each cell that differs from `init`, so untouched pages cost nothing */
};

/* The rows or the columns of a call. */
struct indices {
  int64_t *at;
  size_t count;
  int64_t few[4];
};

/* A lounge is named by a row and a column, either of which may be this. */
enum { EVERY = -1 };

static coord_status create(struct request *request) {
  struct flags *flags = (struct flags *)request->object;
  if (message_has(&request->message, 0) != message_has(&request->message, 1))
    return WAITING;
  TRY(object_size_option(request, 0, "rows", MAX_FLAG_CELLS, &flags->rows));
  TRY(object_size_option(request, 1, "cols", MAX_FLAG_CELLS, &flags->cols));
  if (flags->rows > MAX_FLAG_CELLS / flags->cols)
    return FAIL(COORD_LIMIT, "a flag matrix has at most 2^32 cells, not %" PRId64 " by %" PRId64,
                flags->rows, flags->cols);
  flags->init = request->message.word[2];
  flags->changed = calloc((size_t)(flags->rows * flags->cols + 63) / 64, sizeof *flags->changed);
  return flags->changed ? COORD_OK : FAIL_MEMORY();
}

static void free_flags(struct hub *hub, struct object *object) {
  free(((struct flags *)object)->changed);
}

static coord_status read_indices(const struct flags *flags, const coord_value *value,
                                 const char *noun, int64_t bound, struct indices *indices) {
  coord_reader reader = {value, 0};
  coord_item item;
  TRY(coord_reader_next(&reader, &item));
  bool list = item_is_list(&item);
  size_t count = list ? item.size : 1;
  indices->at = count <= COUNT_OF(indices->few) ? indices->few : malloc(count * sizeof(int64_t));
  if (!indices->at)
    return FAIL_MEMORY();
  for (; indices->count < count; indices->count++) {
    if (list)
      TRY(coord_reader_next(&reader, &item));
    if (item.type == COORD_TYPE_FLOAT && fabs(item.number) < 0x1p53 &&
        item.number == floor(item.number))
      item.integer = (int64_t)item.number;
    else if (item.type != COORD_TYPE_INT)
      return FAIL(COORD_INVALID, "a %s is an integer or a list of integers, not %s", noun,
                  type_phrase(item.type));
    TRY(object_check_index(&flags->object, noun, item.integer, bound));
    indices->at[indices->count] = item.integer;
  }
  return COORD_OK;
}

static bool get(const struct flags *flags, int64_t row, int64_t col) {
  uint64_t cell = (uint64_t)(row * flags->cols + col);
  return (flags->changed[cell / 64] >> cell % 64 & 1) != flags->init;
}

static void put(struct hub *hub, struct flags *flags, int64_t row, int64_t col, bool value) {
  uint64_t cell = (uint64_t)(row * flags->cols + col);
  if (get(flags, row, col) == value)
    return;
  flags->changed[cell / 64] ^= UINT64_C(1) << cell % 64;
  const int64_t lounges[][2] = {{row, col}, {row, EVERY}, {EVERY, col}, {EVERY, EVERY}};
  for (size_t i = 0; i < COUNT_OF(lounges) && !list_empty(&flags->object.requests); i++)
    hub_wake(hub, flags->object.id, lounges[i], sizeof *lounges);
}

static void put_all(struct request *request, const struct indices *rows, const struct indices *cols,
                    bool value) {
  for (size_t r = 0; r < rows->count; r++)
    for (size_t c = 0; c < cols->count; c++)
      put(request->hub, (struct flags *)request->object, rows->at[r], cols->at[c], value);
}

/* Looks for the first chosen cell that has `value`. */
static bool find(const struct flags *flags, const struct indices *rows, const struct indices *cols,
                 bool value, int64_t cell[2]) {
  for (size_t r = 0; r < rows->count; r++) {
    for (size_t c = 0; c < cols->count; c++) {
      cell[0] = rows->at[r];
      cell[1] = cols->at[c];
      if (get(flags, cell[0], cell[1]) == value)
        return true;
    }
  }
  return false;
}

static coord_status wait_for(struct request *request, const struct indices *rows,
                             const struct indices *cols) {
  struct flags *flags = (struct flags *)request->object;
  bool take = request->message.type == OP_FLAGS_TAKE;
  bool wanted = message_word_or(&request->message, 1, true);
  int64_t *cell = &request->message.word[2]; /* kept with the request, for `describe` */
  if (!request->message.word[0]) {
    if (find(flags, rows, cols, !wanted, cell))
      return request_wait(request, flags->object.id, cell, 2 * sizeof *cell);
    if (take)
      put_all(request, rows, cols, false);
    return COORD_OK;
  }
  if (!rows->count || !cols->count)
    return FAIL(COORD_INVALID, "a wait for any of no flags could never end");
  if (!find(flags, rows, cols, wanted, cell)) {
    cell[0] = rows->count == 1 ? cell[0] : EVERY;
    cell[1] = cols->count == 1 ? cell[1] : EVERY;
    return request_wait(request, flags->object.id, cell, 2 * sizeof *cell);
  }
  if (take)
    put(request->hub, flags, cell[0], cell[1], false);
  message_give(&request->hub->reply, 0, cell[0]);
  message_give(&request->hub->reply, 1, cell[1]);
  return COORD_OK;
}

static coord_status act(struct request *request, struct indices *rows, struct indices *cols) {
  struct flags *flags = (struct flags *)request->object;
  enum opcode code = request->message.type;
  int64_t cell[2];
  TRY(read_indices(flags, &request->message.value[0], "row", flags->rows, rows));
  TRY(read_indices(flags, &request->message.value[1], "column", flags->cols, cols));
  if (code == OP_FLAGS_WAIT || code == OP_FLAGS_TAKE)
    return wait_for(request, rows, cols);
  if (code == OP_FLAGS_GET)
    request->hub->reply.word[0] = !find(flags, rows, cols, false, cell);
  else
    put_all(request, rows, cols, code == OP_FLAGS_SET);
  return COORD_OK;
}

static coord_status handle(struct request *request) {
  struct indices rows = {0};
  struct indices cols = {0};
  coord_status status = act(request, &rows, &cols);
  if (rows.at != rows.few)
    free(rows.at);
  if (cols.at != cols.few)
    free(cols.at);
  return status;
}

static void describe(struct request *request, char *text, size_t size) {
  const int64_t *cell = &request->message.word[2];
  const char *state = message_word_or(&request->message, 1, true) ? "set" : "clear";
  if (cell[0] == EVERY || cell[1] == EVERY)
    (void)snprintf(text, size, "one of the chosen flags of '%s' to be %s",
                   OBJECT_NAME(request->object), state);
  else
    (void)snprintf(text, size, "flag [%" PRId64 "][%" PRId64 "] of '%s' to be %s", cell[0], cell[1],
                   OBJECT_NAME(request->object), state);
}

const struct handlers flags_handlers = {.handle = handle,
                                        .describe = describe,
                                        .size = sizeof(struct flags),
                                        .create = create,
                                        .free = free_flags};
