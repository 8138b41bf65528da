/* Flag matrices. Each call acts on all its cells, rows by columns, as one step.
 *
 * A change to a flag wakes only the waits that it could end. A wait for all of its flags waits for
 * one that is not as it wants, and goes on from there. A wait for any is entered in an index, under
 * each of its flags or, if those are many, under each of its rows or columns. */
#include "base/limits.h"
#include "core/client/client.h"
#include "core/hub/objects.h"

#include <assert.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

/* The most flags that one call may choose. The shorter side of those has at most MOST_INDEXED. */
enum { MOST_INDEXED = 1 << 12, MAX_CHOSEN = MOST_INDEXED * MOST_INDEXED };

/* Finding the waits for a flag takes about as long as looking at this many flags. */
enum { LOOKUP_COST = 16 };

enum axis { ROW, COLUMN, AXES };

/* In the place of a row or a column, it stands for all of them. */
enum { EVERY = -1 };

/* An open has a size for each axis, and then this word. A reply that names a flag has an index for
 * each. */
enum { OPEN_INIT = AXES };

/* Words of a wait's request. The flag that it waits for is kept from AWAITED on, for `describe`. */
enum { ANY, WANTED, AWAITED };

struct flags {
  struct object object;
  int64_t size[AXES];
  bool init;
  uint64_t
      *changed; /* a bit for each cell that differs from `init`, so untouched pages cost nothing */
  struct list waits;
  size_t rechecked;   /* the flags that are looked at if all of those are run again */
  struct table index; /* of `struct spot` */
};

/* The rows or the columns of a call. */
struct indices {
  int64_t *at;
  size_t count;
  int64_t few[4];
};

/* The flags of a call: every pair of a row and a column, counted row by row. */
struct choice {
  struct indices along[AXES];
};

/* The waits for any that have chosen a flag, or something in a row or a column. */
struct spot {
  struct entry entry;
  int64_t key[AXES + 1]; /* and the value that they want */
  struct list interests;
};

struct interest {
  struct list in_spot;
  struct spot *spot;
  struct wait *wait;
};

/* What a request keeps while it waits. */
struct wait {
  struct list in_flags;
  struct choice choice;
  size_t rechecked;
  size_t resume;   /* for all: the flag to look at first */
  int64_t *sorted; /* for any, if it is under rows or columns: its indices across those */
  size_t interest_count;
  struct interest *interests;
};

static coord_status create(struct request *request) {
  struct flags *flags = (struct flags *)request->object;
  int64_t *size = flags->size;
  if (message_has(&request->message, ROW) != message_has(&request->message, COLUMN))
    return WAITING;
  TRY(object_size_option(request, ROW, "rows", MAX_FLAG_CELLS, &size[ROW]));
  TRY(object_size_option(request, COLUMN, "cols", MAX_FLAG_CELLS, &size[COLUMN]));
  if (size[ROW] > MAX_FLAG_CELLS / size[COLUMN])
    return FAIL(COORD_LIMIT, "a flag matrix has at most 2^32 cells, not %" PRId64 " by %" PRId64,
                size[ROW], size[COLUMN]);
  flags->init = request->message.word[OPEN_INIT];
  flags->changed = calloc((size_t)(size[ROW] * size[COLUMN] + 63) / 64, sizeof *flags->changed);
  return flags->changed ? COORD_OK : FAIL_MEMORY();
}

static coord_status read_indices(const struct flags *flags, const coord_value *value,
                                 enum axis axis, struct indices *indices) {
  const char *noun = axis == ROW ? "row" : "column";
  coord_reader reader = {value, 0};
  coord_item item;
  TRY(coord_reader_next(&reader, &item));
  bool list = item_is_list(&item);
  size_t count = list ? item.size : 1;
  if (count > MAX_CHOSEN)
    return FAIL(COORD_LIMIT, "one call chooses at most 2^24 flags, not %zu %ss", count, noun);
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
    TRY(object_check_index(&flags->object, noun, item.integer, flags->size[axis]));
    indices->at[indices->count] = item.integer;
  }
  return COORD_OK;
}

static size_t count_of(const struct choice *choice) {
  return choice->along[ROW].count * choice->along[COLUMN].count;
}

/* `choice` is zeroed, and is to be freed whatever this returns. */
static coord_status read_choice(const struct request *request, struct choice *choice) {
  const struct flags *flags = (struct flags *)request->object;
  for (enum axis axis = ROW; axis < AXES; axis++)
    TRY(read_indices(flags, &request->message.value[axis], axis, &choice->along[axis]));
  if (count_of(choice) > MAX_CHOSEN)
    return FAIL(COORD_LIMIT, "one call chooses at most 2^24 flags, not %zu rows by %zu columns",
                choice->along[ROW].count, choice->along[COLUMN].count);
  return COORD_OK;
}

static void free_choice(struct choice *choice) {
  for (struct indices *indices = choice->along; indices < choice->along + AXES; indices++)
    if (indices->at != indices->few)
      free(indices->at);
}

static void cell_at(const struct choice *choice, size_t place, int64_t cell[AXES]) {
  cell[ROW] = choice->along[ROW].at[place / choice->along[COLUMN].count];
  cell[COLUMN] = choice->along[COLUMN].at[place % choice->along[COLUMN].count];
}

static bool get(const struct flags *flags, const int64_t cell[AXES]) {
  uint64_t bit = (uint64_t)(cell[ROW] * flags->size[COLUMN] + cell[COLUMN]);
  return (flags->changed[bit / 64] >> bit % 64 & 1) != flags->init;
}

/* Looks for a chosen flag that has `value`, from `*place` on and round to there again. */
static bool find(const struct flags *flags, const struct choice *choice, bool value, size_t *place,
                 int64_t cell[AXES]) {
  size_t count = count_of(choice);
  for (size_t left = count; left; left--, *place = *place + 1 < count ? *place + 1 : 0) {
    cell_at(choice, *place, cell);
    if (get(flags, cell) == value)
      return true;
  }
  return false;
}

/* The index. */

static int by_number(const void *left, const void *right) {
  int64_t a = *(const int64_t *)left;
  int64_t b = *(const int64_t *)right;
  return (a > b) - (a < b);
}

static struct spot *find_spot(const struct flags *flags, const int64_t key[AXES + 1]) {
  return TABLE_FIND(&flags->index, key, (AXES + 1) * sizeof *key, struct spot, entry);
}

static coord_status add_interest(struct flags *flags, struct wait *wait,
                                 const int64_t key[AXES + 1]) {
  struct spot *spot = find_spot(flags, key);
  if (!spot && !(spot = TABLE_NEW(&flags->index, key, struct spot, key)))
    return FAIL_MEMORY();
  struct interest *interest = &wait->interests[wait->interest_count++];
  *interest = (struct interest){.spot = spot, .wait = wait};
  list_append(&spot->interests, &interest->in_spot);
  return COORD_OK;
}

static coord_status enter_in_index(struct flags *flags, struct wait *wait, bool wanted) {
  const struct indices *along = wait->choice.along;
  enum axis shorter = along[ROW].count <= along[COLUMN].count ? ROW : COLUMN;
  size_t count = count_of(&wait->choice);
  if (count > MOST_INDEXED) {
    const struct indices *across = &along[!shorter];
    if (!(wait->sorted = malloc(across->count * sizeof *across->at)))
      return FAIL_MEMORY();
    memcpy(wait->sorted, across->at, across->count * sizeof *across->at);
    qsort(wait->sorted, across->count, sizeof *across->at, by_number);
    count = along[shorter].count;
  }
  if (!(wait->interests = malloc(count * sizeof *wait->interests)))
    return FAIL_MEMORY();
  for (size_t i = 0; i < count; i++) {
    int64_t key[] = {EVERY, EVERY, wanted};
    if (wait->sorted)
      key[shorter] = along[shorter].at[i];
    else
      cell_at(&wait->choice, i, key);
    TRY(add_interest(flags, wait, key));
  }
  return COORD_OK;
}

/* A wait for any has a wait queue to itself, which its address names. */
static void wake_interested(struct hub *hub, const struct flags *flags, const int64_t cell[AXES],
                            bool value) {
  for (enum axis across = ROW; across <= AXES; across++) {
    int64_t key[] = {across == ROW ? EVERY : cell[ROW], across == COLUMN ? EVERY : cell[COLUMN],
                     value};
    const struct spot *spot = find_spot(flags, key);
    if (!spot)
      continue;
    LIST_EACH (struct interest, interest, &spot->interests, in_spot) {
      const struct wait *wait = interest->wait;
      if (across == AXES || bsearch(&cell[across], wait->sorted, wait->choice.along[across].count,
                                    sizeof *cell, by_number))
        hub_wake(hub, flags->object.id, (const void *)&wait, sizeof(void *));
    }
  }
}

static void free_wait(struct flags *flags, struct wait *wait) {
  for (size_t i = 0; i < wait->interest_count; i++) {
    struct spot *spot = wait->interests[i].spot;
    list_remove(&wait->interests[i].in_spot);
    if (list_empty(&spot->interests)) {
      table_remove(&flags->index, &spot->entry);
      free(spot);
    }
  }
  list_remove(&wait->in_flags);
  assert(flags->rechecked >= wait->rechecked);
  flags->rechecked -= wait->rechecked;
  free_choice(&wait->choice);
  free(wait->interests);
  free(wait->sorted);
  free(wait);
}

/* The calls. */

/* Returns whether the flag has changed. */
static bool change(struct flags *flags, const int64_t cell[AXES], bool value) {
  uint64_t bit = (uint64_t)(cell[ROW] * flags->size[COLUMN] + cell[COLUMN]);
  if (get(flags, cell) == value)
    return false;
  flags->changed[bit / 64] ^= UINT64_C(1) << bit % 64;
  return true;
}

static void put(struct hub *hub, struct flags *flags, const int64_t cell[AXES], bool value) {
  if (!change(flags, cell, value) || list_empty(&flags->object.requests))
    return;
  hub_wake(hub, flags->object.id, cell, AXES * sizeof *cell);
  if (flags->index.head)
    wake_interested(hub, flags, cell, value);
}

/* A call with very many flags runs all waits again, where that is less work than finding some. */
static void put_all(struct request *request, const struct choice *choice, bool value) {
  struct flags *flags = (struct flags *)request->object;
  const struct indices *along = choice->along;
  bool wakes_all =
      count_of(choice) > MOST_INDEXED && count_of(choice) * LOOKUP_COST > flags->rechecked;
  for (size_t r = 0; r < along[ROW].count; r++) {
    for (size_t c = 0; c < along[COLUMN].count; c++) {
      const int64_t cell[] = {along[ROW].at[r], along[COLUMN].at[c]};
      if (wakes_all)
        change(flags, cell, value);
      else
        put(request->hub, flags, cell, value);
    }
  }
  if (wakes_all)
    object_wake_all(&flags->object);
}

static coord_status wait_for_all(struct request *request, struct wait *wait, bool wanted) {
  const struct flags *flags = (struct flags *)request->object;
  int64_t *cell = &request->message.word[AWAITED];
  if (find(flags, &wait->choice, !wanted, &wait->resume, cell))
    return request_wait(request, flags->object.id, cell, AXES * sizeof *cell);
  if (request->message.type == OP_FLAGS_TAKE)
    put_all(request, &wait->choice, false);
  return COORD_OK;
}

static coord_status wait_for_any(struct request *request, struct wait *wait, bool wanted) {
  struct flags *flags = (struct flags *)request->object;
  int64_t *cell = &request->message.word[AWAITED];
  if (!count_of(&wait->choice))
    return FAIL(COORD_INVALID, "a wait for any of no flags could never end");
  if (!find(flags, &wait->choice, wanted, &(size_t){0}, cell)) {
    cell[ROW] = count_of(&wait->choice) == 1 ? cell[ROW] : EVERY;
    if (!wait->interests)
      TRY(enter_in_index(flags, wait, wanted));
    return request_wait(request, flags->object.id, (void *)&wait, sizeof(void *));
  }
  if (request->message.type == OP_FLAGS_TAKE)
    put(request->hub, flags, cell, false);
  message_give(&request->hub->reply, ROW, cell[ROW]);
  message_give(&request->hub->reply, COLUMN, cell[COLUMN]);
  return COORD_OK;
}

static coord_status wait_for(struct request *request) {
  struct flags *flags = (struct flags *)request->object;
  struct wait *wait = request->state;
  if (!wait) {
    if (!(wait = request->state = calloc(1, sizeof *wait)))
      return FAIL_MEMORY();
    list_append(&flags->waits, &wait->in_flags);
    TRY(read_choice(request, &wait->choice));
    wait->rechecked = request->message.word[ANY] ? count_of(&wait->choice) : 1;
    flags->rechecked += wait->rechecked;
  }
  bool wanted = message_word_or(&request->message, WANTED, true);
  return (request->message.word[ANY] ? wait_for_any : wait_for_all)(request, wait, wanted);
}

static void end_wait(struct request *request) {
  if (request->state)
    free_wait((struct flags *)request->object, request->state);
  request->state = NULL;
}

static coord_status handle(struct request *request) {
  enum opcode code = request->message.type;
  if (code == OP_FLAGS_WAIT || code == OP_FLAGS_TAKE) {
    coord_status status = wait_for(request);
    if (status != WAITING)
      end_wait(request);
    return status;
  }
  struct choice choice = {0};
  int64_t cell[AXES];
  coord_status status = read_choice(request, &choice);
  if (status == COORD_OK && code == OP_FLAGS_GET)
    request->hub->reply.word[RESULT] =
        !find((struct flags *)request->object, &choice, false, &(size_t){0}, cell);
  else if (status == COORD_OK)
    put_all(request, &choice, code == OP_FLAGS_SET);
  free_choice(&choice);
  return status;
}

static void free_flags(struct hub *hub, struct object *object) {
  struct flags *flags = (struct flags *)object;
  LIST_EACH (struct wait, wait, &flags->waits, in_flags)
    free_wait(flags, wait);
  assert(!flags->index.head && !flags->rechecked);
  free(flags->changed);
}

static void describe(struct request *request, char *text, size_t size) {
  const int64_t *cell = &request->message.word[AWAITED];
  const char *state = message_word_or(&request->message, WANTED, true) ? "set" : "clear";
  if (cell[ROW] == EVERY)
    (void)snprintf(text, size, "one of the chosen flags of '%s' to be %s",
                   OBJECT_NAME(request->object), state);
  else
    (void)snprintf(text, size, "flag [%" PRId64 "][%" PRId64 "] of '%s' to be %s", cell[ROW],
                   cell[COLUMN], OBJECT_NAME(request->object), state);
}

const struct handlers flags_handlers = {.handle = handle,
                                        .withdraw = end_wait,
                                        .describe = describe,
                                        .size = sizeof(struct flags),
                                        .create = create,
                                        .free = free_flags};

/* The client's half. A take keeps its rows and columns in its result, from this value on, so that
 * its flags can be set again. */
enum { TAKEN = 1 };

static void took(coord_op *op, const struct message *reply) {
  memcpy(op->result.word, reply->word, sizeof reply->word);
  op->result.given = reply->given;
  op_complete(op, COORD_OK);
}

static coord_status begin(coord_op *op, const coord_start *start) {
  if (op->code != OP_FLAGS_TAKE)
    return op_ask(op, start);
  struct message request = {0};
  operation_marshal(start->operation, start->args, &request);
  struct message cells = {
      .value = {[TAKEN + ROW] = request.value[ROW], [TAKEN + COLUMN] = request.value[COLUMN]}};
  TRY(message_keep_in(&op->result, &cells, op->room));
  op->on_reply = took;
  return op_request(op, &request);
}

static void give_back(const coord_op *op) {
  struct message set = {.type = OP_FLAGS_SET};
  struct draft drafts[AXES];
  bool one_flag = message_has(&op->result, ROW);
  memcpy(set.value, &op->result.value[TAKEN], AXES * sizeof *set.value);
  for (enum axis axis = ROW; one_flag && axis < AXES; axis++) {
    value_begin(&set.value[axis], &drafts[axis]);
    (void)coord_value_add_int(&set.value[axis], op->result.word[axis]);
  }
  op_tell_hub(op, &set);
  for (enum axis axis = ROW; one_flag && axis < AXES; axis++)
    value_drop(&set.value[axis]);
}

const struct client_handlers flags_client = {.begin = begin, .give_back = give_back};
