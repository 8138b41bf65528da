/* Barriers. A generation is released when every member that counts has arrived at it.
 *
 * An arrival lasts only as long as its wait and its worker do. A member that is gone is waited for
 * while it is expected back, and breaks the barrier once it is retired. While all members share
 * memory with the hub they pass generations by themselves (fast_path.h); the hub closes that way,
 * and takes over the arrivals, before it looks at or changes anything. */
#include "core/hub/hub.h"
#include "base/compare.h"
#include "base/limits.h"
#include "core/hub/objects.h"
#include "core/hub/selector.h"
#include "core/primitives/barrier/fast_path.h"

#include <assert.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

enum standing {
  STANDING_OUT,     /* it has left, or is no longer in its group */
  STANDING_JOINING, /* it counts from the next generation */
  STANDING_COUNTED,
  STANDING_LOST,
  STANDING_COUNT
};

struct member_slot {
  struct entry entry;
  struct monitor monitor;
  struct barrier *barrier;
  uint32_t worker;
  enum standing standing;
  bool left;
  uint64_t arrived;  /* the generation it has arrived at; 0 after a withdrawal */
  int64_t withdrew;  /* when it last gave up */
  unsigned position; /* its bit in the word */
};

struct barrier {
  struct object object;
  struct group_monitor growth;
  struct table slots; /* the members; with `parties`, the workers that have opened it */
  uint32_t standings[STANDING_COUNT];
  int64_t parties; /* 0 for a barrier of members */
  uint64_t released;
  int64_t arrivals;
  bool once, stays_open;
  struct blob *word;
  bool word_in_use;
  int64_t serial; /* changes with the word */
};

/* Words of an open. */
enum { OPEN_PARTIES, OPEN_ONCE };

static const char this_generation = 't';
static const char next_generation = 'n';

static void slot_changed(struct hub *hub, struct monitor *monitor, enum monitor_event event);

/* The slot is most often the worker's latest monitor, which costs fewer cache misses than a lookup
 * in a large table. */
static struct member_slot *find_slot(const struct barrier *barrier, const struct worker *worker) {
  struct member_slot *latest =
      list_empty(&worker->monitors)
          ? NULL
          : CONTAINER(worker->monitors.prev, struct member_slot, monitor.in_worker);
  if (latest && latest->monitor.changed == slot_changed && latest->barrier == barrier)
    return latest;
  return TABLE_FIND(&barrier->slots, &worker->id, sizeof worker->id, struct member_slot, entry);
}

static bool has_arrived(const struct member_slot *slot) {
  return slot->arrived == slot->barrier->released + 1;
}

/* Takes over from the fast path. */
static void close_word(struct barrier *barrier) {
  uint64_t arrived = 0;
  if (!barrier->word_in_use)
    return;
  barrier->word_in_use = false;
  barrier->released = word_close((void *)barrier->word->data, &arrived);
  TABLE_EACH (struct member_slot, slot, &barrier->slots, entry) {
    if (slot->standing == STANDING_COUNTED && arrived >> slot->position & 1) {
      slot->arrived = barrier->released + 1;
      barrier->arrivals++;
    }
  }
}

/* A shared word serves one set of incarnations. A member that still has an old one finds it closed
 * for good. */
static void discard_word(struct barrier *barrier) {
  close_word(barrier);
  blob_drop(barrier->word);
  barrier->word = NULL;
}

static bool can_share(struct hub *hub, const struct barrier *barrier) {
  if (barrier->parties || barrier->standings[STANDING_COUNTED] > FAST_PATH_SLOTS)
    return false;
  TABLE_EACH (struct member_slot, slot, &barrier->slots, entry) {
    const struct link *link = node_link(hub->node, slot->monitor.worker->node);
    if (slot->standing != STANDING_OUT && (!link || !link->shared))
      return false;
  }
  return true;
}

/* Offers the fast path, from the second generation on. A barrier that is passed once is not worth
 * the shared memory. */
static void open_word(struct hub *hub, struct barrier *barrier) {
  struct driver *driver = hub->node->driver;
  if (barrier->released < 2 || barrier->stays_open || barrier->once)
    return;
  if (!barrier->word) {
    if (!can_share(hub, barrier) ||
        driver->allocate(driver, sizeof(struct barrier_word), true, &barrier->word) != COORD_OK)
      return;
    unsigned position = 0;
    barrier->serial++;
    TABLE_EACH (struct member_slot, slot, &barrier->slots, entry)
      if (slot->standing == STANDING_COUNTED)
        slot->position = position++;
  }
  word_open((void *)barrier->word->data, barrier->released);
  barrier->word_in_use = true;
}

static void set_standing(struct member_slot *slot, enum standing standing) {
  assert(slot->barrier->standings[slot->standing] > 0);
  slot->barrier->standings[slot->standing]--;
  slot->barrier->standings[standing]++;
  slot->standing = standing;
}

static void release_if_complete(struct hub *hub, struct barrier *barrier) {
  assert(!barrier->word_in_use);
  int64_t needed = barrier->parties
                       ? barrier->parties - barrier->standings[STANDING_OUT]
                       : barrier->standings[STANDING_COUNTED] + barrier->standings[STANDING_LOST];
  if (!barrier->arrivals || barrier->arrivals < needed)
    return;
  barrier->released++;
  barrier->arrivals = 0;
  barrier->stays_open = barrier->once;
  if (barrier->standings[STANDING_JOINING]) {
    TABLE_EACH (struct member_slot, slot, &barrier->slots, entry)
      if (slot->standing == STANDING_JOINING)
        set_standing(slot, STANDING_COUNTED);
  }
  hub_wake(hub, barrier->object.id, &this_generation, 1);
  hub_wake(hub, barrier->object.id, &next_generation, 1);
  open_word(hub, barrier);
}

static enum standing standing_of(const struct member_slot *slot) {
  const struct barrier *barrier = slot->barrier;
  const struct worker *worker = slot->monitor.worker;
  if (slot->left || worker_removed(worker))
    return STANDING_OUT;
  if (worker->state == WORKER_RETIRED)
    return STANDING_LOST;
  bool new = slot->standing == STANDING_OUT || slot->standing == STANDING_JOINING;
  return new && barrier->arrivals && !barrier->parties ? STANDING_JOINING : STANDING_COUNTED;
}

static void update_slot(struct hub *hub, struct member_slot *slot) {
  struct barrier *barrier = slot->barrier;
  discard_word(barrier);
  enum standing before = slot->standing;
  set_standing(slot, standing_of(slot));
  if (has_arrived(slot) &&
      (slot->standing != STANDING_COUNTED || slot->monitor.worker->state != WORKER_ATTACHED)) {
    slot->arrived = 0;
    barrier->arrivals--;
  }
  if (slot->standing == before)
    return;
  if (slot->standing == STANDING_LOST && barrier->standings[STANDING_LOST] == 1)
    object_wake_all(&barrier->object);
  LIST_EACH (struct request, request, &slot->monitor.worker->requests, in_worker)
    if (request->object == &barrier->object)
      request_wake(request);
  /* Shrinking takes several slots at one moment, so the count is judged once all have gone. */
  if (slot->standing == STANDING_OUT)
    hub_wake_first(hub, barrier->object.id, &this_generation, 1);
}

static void free_slot(struct barrier *barrier, struct member_slot *slot) {
  barrier->standings[slot->standing]--;
  table_remove(&barrier->slots, &slot->entry);
  monitor_stop(&slot->monitor);
  free(slot);
}

static void restart(struct barrier *barrier, const struct group *group) {
  if (!barrier->released)
    return;
  TABLE_EACH (struct member_slot, slot, &barrier->slots, entry)
    if (slot->monitor.worker->group != group)
      return;
  TABLE_EACH (struct member_slot, slot, &barrier->slots, entry)
    slot->arrived = 0;
  barrier->released = 0;
  barrier->stays_open = false;
}

static void slot_changed(struct hub *hub, struct monitor *monitor, enum monitor_event event) {
  struct member_slot *slot = CONTAINER(monitor, struct member_slot, monitor);
  struct barrier *barrier = slot->barrier;
  if (event == MONITOR_RESTART)
    slot->left = false;
  update_slot(hub, slot);
  if (event == MONITOR_RESTART && monitor->worker->rank == 0)
    restart(barrier, monitor->worker->group);
  else if (!monitor->worker->group && monitor->worker->state == WORKER_RETIRED && barrier->parties)
    free_slot(barrier, slot); /* a guest is never waited for */
}

static coord_status add_slot(struct hub *hub, struct barrier *barrier, struct worker *worker) {
  if (find_slot(barrier, worker))
    return COORD_OK;
  if (!barrier->parties && !worker->group && worker->id != 0)
    return FAIL(COORD_INVALID, "%s is a guest, and cannot be a member of a barrier", worker->name);
  struct member_slot *slot = TABLE_NEW(&barrier->slots, &worker->id, struct member_slot, worker);
  if (!slot)
    return FAIL_MEMORY();
  slot->barrier = barrier;
  barrier->standings[STANDING_OUT]++;
  monitor_start(&slot->monitor, worker, slot_changed);
  update_slot(hub, slot);
  return COORD_OK;
}

static coord_status add_member_slots(struct hub *hub, struct barrier *barrier) {
  struct workers members = {0};
  coord_status status = selector_resolve(hub, &barrier->object.options.value[0], &members);
  for (uint32_t i = 0; i < members.count && status == COORD_OK; i++)
    status = add_slot(hub, barrier, members.at[i]);
  free(members.at);
  return status;
}

static coord_status group_grown(struct hub *hub, struct group_monitor *monitor) {
  return add_member_slots(hub, CONTAINER(monitor, struct barrier, growth));
}

static coord_status create(struct request *request) {
  struct barrier *barrier = (struct barrier *)request->object;
  struct hub *hub = request->hub;
  coord_value *members = &barrier->object.options.value[0];
  barrier->once = request->message.word[OPEN_ONCE];
  if (message_has(&request->message, OPEN_PARTIES) && value_present(members))
    return FAIL(COORD_INVALID, "a barrier takes members or parties, not both");
  if (message_has(&request->message, OPEN_PARTIES))
    return object_size_option(request, OPEN_PARTIES, "parties", MAX_WORKERS + 1, &barrier->parties);
  if (!value_present(members)) {
    if (!request->worker->group)
      return WAITING;
    coord_value_clear(&hub->scratch);
    TRY(value_add_text(&hub->scratch, request->worker->group->name));
    TRY(value_keep(members, &hub->scratch));
  }
  coord_item name;
  TRY(coord_reader_next(&(coord_reader){members, 0}, &name));
  struct group *group =
      name.type == COORD_TYPE_STRING ? roster_group(hub, name.data, name.size) : NULL;
  barrier->growth.grown = group_grown;
  list_append(group ? &group->monitors : &hub->roster->group_monitors, &barrier->growth.in_group);
  return add_member_slots(hub, barrier);
}

static coord_status check_members(struct request *request, const struct barrier *barrier) {
  const coord_value *asked = &request->message.value[0];
  struct workers members = {0};
  bool same = false;
  if (!value_present(asked))
    return COORD_OK;
  if (barrier->parties)
    return FAIL(COORD_MISMATCH, "barrier '%s' has parties = %" PRId64 ", not members",
                OBJECT_NAME(&barrier->object), barrier->parties);
  TRY(values_equal(asked, &barrier->object.options.value[0], &same));
  if (same)
    return COORD_OK;
  struct workers own = {0};
  coord_status status = selector_resolve(request->hub, &barrier->object.options.value[0], &own);
  if (status == COORD_OK)
    status = selector_resolve(request->hub, asked, &members);
  same = members.count == own.count;
  for (uint32_t i = 0; i < members.count; i++)
    same = same && find_slot(barrier, members.at[i]);
  if (status == COORD_OK && !same) {
    char has[256];
    char wanted[256];
    workers_text(&own, has, sizeof has);
    workers_text(&members, wanted, sizeof wanted);
    status = FAIL(COORD_MISMATCH, "barrier '%s' has the members %s, not %s",
                  OBJECT_NAME(&barrier->object), has, wanted);
  }
  free(own.at);
  free(members.at);
  return status;
}

static coord_status join(struct request *request) {
  struct barrier *barrier = (struct barrier *)request->object;
  TRY(check_members(request, barrier));
  return barrier->parties ? add_slot(request->hub, barrier, request->worker) : COORD_OK;
}

static void free_barrier(struct hub *hub, struct object *object) {
  struct barrier *barrier = (struct barrier *)object;
  discard_word(barrier);
  list_remove(&barrier->growth.in_group);
  TABLE_EACH (struct member_slot, slot, &barrier->slots, entry)
    free_slot(barrier, slot);
}

/* With parties, the workers that opened the barrier are its members if there are just enough. */
static const struct worker *lost_member(const struct barrier *barrier) {
  if (!barrier->standings[STANDING_LOST] ||
      (barrier->parties && (int64_t)table_count(&barrier->slots) != barrier->parties))
    return NULL;
  const struct worker *lost = NULL;
  TABLE_EACH (struct member_slot, slot, &barrier->slots, entry)
    if (slot->standing == STANDING_LOST &&
        (!lost || slot->monitor.worker->retired_at < lost->retired_at))
      lost = slot->monitor.worker;
  return lost;
}

static coord_status pass(struct request *request, const struct member_slot *slot,
                         uint64_t generation) {
  const struct barrier *barrier = (struct barrier *)request->object;
  struct message *reply = &request->hub->reply;
  reply->word[PASSED_GENERATION] = (int64_t)generation;
  if (barrier->word && slot->standing == STANDING_COUNTED &&
      request->message.word[WAIT_SERIAL] != barrier->serial) {
    reply->word[PASSED_SERIAL] = barrier->serial;
    reply->word[PASSED_SLOT] = slot->position;
    reply->word[PASSED_SLOTS] = barrier->standings[STANDING_COUNTED];
    reply->value[PASSED_WORD] = value_in(blob_hold(barrier->word));
  }
  return COORD_OK;
}

static void withdraw(struct request *request) {
  struct barrier *barrier = (struct barrier *)request->object;
  struct member_slot *slot = find_slot(barrier, request->worker);
  if ((uint64_t)request->message.word[WAIT_GENERATION] != barrier->released + 1)
    return;
  request->message.word[WAIT_GENERATION] = 0;
  if (slot && barrier->parties) {
    barrier->arrivals--;
  } else if (slot && has_arrived(slot)) {
    slot->arrived = 0;
    barrier->arrivals--;
    hub_wake(request->hub, barrier->object.id, &next_generation, 1);
  }
  if (slot)
    slot->withdrew = node_now(request->hub->node);
}

/* Returns whether the request is now an arrival at this generation. Parties are counted by their
 * waits, so that the tasks of one worker can meet; members by their slots. */
static bool arrive(struct request *request, struct barrier *barrier, struct member_slot *slot) {
  int64_t *generation = &request->message.word[WAIT_GENERATION];
  if (*generation && (barrier->parties || has_arrived(slot)))
    return true;
  if (!barrier->parties && (has_arrived(slot) || slot->standing == STANDING_JOINING))
    return false;
  *generation = (int64_t)barrier->released + 1;
  slot->arrived = barrier->parties ? 0 : barrier->released + 1;
  barrier->arrivals++;
  barrier->once |= request->message.word[WAIT_ONCE] != 0;
  return true;
}

static coord_status wait_at(struct request *request, struct barrier *barrier,
                            struct member_slot *slot) {
  uint64_t generation = (uint64_t)request->message.word[WAIT_GENERATION];
  if (generation && barrier->word_in_use &&
      (generation <= barrier->released ||
       word_check((void *)barrier->word->data, generation) == ARRIVAL_RELEASED))
    return pass(request, slot, generation);
  close_word(barrier);
  if (generation && generation <= barrier->released)
    return pass(request, slot, generation);
  if (barrier->stays_open)
    return pass(request, slot, barrier->released);
  const struct worker *lost = lost_member(barrier);
  if (slot->standing == STANDING_OUT || lost) {
    withdraw(request);
    if (slot->standing != STANDING_OUT)
      return request_lost(request, lost);
    return FAIL(slot->left ? COORD_INVALID : COORD_STOPPED, "%s has %s barrier '%s'",
                request->worker->name, slot->left ? "left" : "been removed from the group of",
                OBJECT_NAME(&barrier->object));
  }
  if (slot->standing == STANDING_JOINING && !barrier->arrivals)
    set_standing(slot, STANDING_COUNTED);
  if (!arrive(request, barrier, slot))
    return request_wait(request, barrier->object.id, &next_generation, 1);
  generation = (uint64_t)request->message.word[WAIT_GENERATION];
  release_if_complete(request->hub, barrier);
  if (generation <= barrier->released)
    return pass(request, slot, generation);
  return request_wait(request, barrier->object.id, &this_generation, 1);
}

static coord_status handle(struct request *request) {
  struct barrier *barrier = (struct barrier *)request->object;
  uint64_t generation = (uint64_t)request->message.word[WAIT_GENERATION];
  if (request->since && generation && generation <= barrier->released && !barrier->word)
    return pass(request, NULL, generation); /* only the offer of a word needs its slot */
  struct member_slot *slot = find_slot(barrier, request->worker);
  if (!slot)
    return FAIL(COORD_INVALID, "%s is not a member of barrier '%s'", request->worker->name,
                OBJECT_NAME(&barrier->object));
  if (request->message.type == OP_BARRIER_WAIT)
    return wait_at(request, barrier, slot);
  slot->left = true;
  update_slot(request->hub, slot);
  return COORD_OK;
}

static bool waits_here(const struct member_slot *slot) {
  LIST_EACH (struct request, request, &slot->monitor.worker->requests, in_worker)
    if (request->object == &slot->barrier->object)
      return true;
  return has_arrived(slot);
}

/* A member that arrived and gave up while this request waited is named as missing only if no other
 * is. */
static coord_status missing(struct request *request, struct workers *workers) {
  const struct barrier *barrier = (struct barrier *)request->object;
  for (int lenient = 1; lenient >= 0 && !workers->count; lenient--) {
    TABLE_EACH (struct member_slot, slot, &barrier->slots, entry) {
      if (slot->standing < STANDING_COUNTED || slot->monitor.worker == request->worker ||
          (barrier->parties ? waits_here(slot) : has_arrived(slot)) ||
          (lenient && slot->withdrew >= request->since))
        continue;
      TRY(workers_add(workers, slot->monitor.worker));
    }
  }
  return COORD_OK;
}

static void describe(struct request *request, char *text, size_t size) {
  (void)snprintf(text, size, "barrier '%s'", OBJECT_NAME(request->object));
}

static bool is_open_to_others(const struct request *request) {
  return ((const struct barrier *)request->object)->parties != 0;
}

const struct handlers barrier_handlers = {.handle = handle,
                                          .withdraw = withdraw,
                                          .missing = missing,
                                          .describe = describe,
                                          .is_open_to_others = is_open_to_others,
                                          .size = sizeof(struct barrier),
                                          .create = create,
                                          .join = join,
                                          .free = free_barrier};
