/* Sets of counters. Their minimum is kept up to date in a tournament tree, so no call scans. */
#include "base/limits.h"
#include "core/hub/objects.h"

#include <assert.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

/* Words of the requests. The operand is what is added, or what is set. */
enum { OPEN_SIZE };
enum { COUNTER_INDEX, COUNTER_OPERAND };
enum { WAIT_LEVEL };

struct counters {
  struct object object;
  int64_t size;
  int64_t *tree; /* counter i is at size + i; node j holds the lesser of nodes 2j and 2j + 1 */
  struct timers levels;
};

static coord_status create(struct request *request) {
  struct counters *counters = (struct counters *)request->object;
  TRY(object_size_option(request, OPEN_SIZE, "size", MAX_SLOTS, &counters->size));
  counters->tree = calloc(2 * (size_t)counters->size, sizeof *counters->tree);
  return counters->tree ? COORD_OK : FAIL_MEMORY();
}

static void free_counters(struct hub *hub, struct object *object) {
  free(((struct counters *)object)->tree);
}

static void set(struct counters *counters, int64_t index, int64_t value) {
  assert(0 <= index && index < counters->size);
  int64_t *tree = counters->tree;
  int64_t node = counters->size + index;
  for (tree[node] = value; node > 1; node /= 2)
    tree[node / 2] = tree[node] < tree[node ^ 1] ? tree[node] : tree[node ^ 1];
  timers_fire(&counters->levels, tree[1]);
}

static coord_status handle(struct request *request) {
  struct counters *counters = (struct counters *)request->object;
  const struct message *message = &request->message;
  int64_t *result = &request->hub->reply.word[RESULT];
  if (message->type == OP_COUNTERS_WAIT_MIN && counters->tree[1] < message->word[WAIT_LEVEL])
    return request_wait_for_level(request, &counters->levels, message->word[WAIT_LEVEL]);
  if (message->type == OP_COUNTERS_WAIT_MIN || message->type == OP_COUNTERS_MIN) {
    *result = counters->tree[1];
    return COORD_OK;
  }
  int64_t index = message->word[COUNTER_INDEX];
  TRY(object_check_index(&counters->object, "counter", index, counters->size));
  *result = message->type == OP_COUNTERS_SET ? message->word[COUNTER_OPERAND]
                                             : counters->tree[counters->size + index];
  if (message->type == OP_COUNTERS_ADD &&
      __builtin_add_overflow(*result, message_word_or(message, COUNTER_OPERAND, 1), result))
    return FAIL(COORD_LIMIT, "counter %" PRId64 " of '%s' would pass 64 bits", index,
                OBJECT_NAME(&counters->object));
  if (message->type != OP_COUNTERS_GET)
    set(counters, index, *result);
  return COORD_OK;
}

static void describe(struct request *request, char *text, size_t size) {
  const struct counters *counters = (struct counters *)request->object;
  int64_t node = 1;
  while (node < counters->size)
    node = 2 * node + (counters->tree[2 * node] != counters->tree[1]);
  (void)snprintf(text, size,
                 "counters '%s' to reach %" PRId64 " (counter %" PRId64 " is at %" PRId64 ")",
                 OBJECT_NAME(&counters->object), request->message.word[WAIT_LEVEL],
                 node - counters->size, counters->tree[1]);
}

const struct handlers counters_handlers = {.handle = handle,
                                           .describe = describe,
                                           .size = sizeof(struct counters),
                                           .create = create,
                                           .free = free_counters};
