/* Collectives on large tensors, a *chunk* at a time and several chunks at once.
 *
 * A chunk goes up the levels of hierarchy.h and down again. On the way up a member *scatters* its
 * range, a slice to each lane of its subgroup, and combines the slices of its own lane into its
 * range for the next level. On the way down it *gathers* the finished slices. Each element is
 * finished by one member alone, so all have the same bits. A broadcast is the same, with slices
 * that are empty but for the root's; an allgather is a broadcast from each member in turn.
 *
 * Ranges lie in the member's region, where those who share memory with it read them. A chunk's part
 * of the region needs no release: what the member writes there next always follows a message that
 * each reader sends only when it has finished reading.
 *
 * A lone subgroup that shares memory reduces *in place*: each leaves its finished slice where it
 * read the others', and gathers with an empty piece. Half as many cache lines then move between
 * cores. */
#include "core/primitives/team/member.h"

#include <stdlib.h>

enum {
  CHUNK_BYTES = 1 << 19,
  BLOCK_BYTES = 1 << 13,
  FLIGHTS = 4,
  SLICE_STEP = 64,
  WIDEST_PARTIAL = 16
};

/* The steps of a chunk are numbered after those of the agreement. */
enum { STEPS_OF_A_CHUNK = 2 * LEVELS_MOST };

struct flight {
  bool active, sent;
  bool holds;    /* this member's range has the bytes */
  bool in_place; /* its finished slice is in the others' regions */
  unsigned step;
  uint64_t chunk, offset;
  coord_dtype dtype;
  size_t element, partial;          /* bytes */
  uint64_t counts[LEVELS_MOST + 1]; /* of this member's range at each level */
  char *areas;
};

struct pipeline {
  struct blob *region;
  uint64_t area_at[LEVELS_MOST + 2]; /* in a flight's part of the region; then that part's size */
  uint64_t chunks, offset;           /* of the next chunk */
  struct flight flights[FLIGHTS];
};

struct slice {
  uint64_t start, count;
};

static struct slice slice_of(uint64_t count, uint32_t lanes, uint32_t lane) {
  uint64_t each = round_up((count + lanes - 1) / lanes, SLICE_STEP);
  uint64_t start = lane * each < count ? lane * each : count;
  return (struct slice){start, count - start < each ? count - start : each};
}

void pipeline_free(struct pipeline *pipeline) {
  if (pipeline)
    blob_drop(pipeline->region);
  free(pipeline);
}

static coord_status make_pipeline(struct team *team) {
  const struct hierarchy *hierarchy = team->lanes;
  struct driver *driver = team_node(team)->driver;
  struct pipeline made = {0};
  uint64_t area = CHUNK_BYTES;
  bool shared = false;
  for (uint32_t at = 0; at < hierarchy->count; at++) {
    const struct level *level = &hierarchy->levels[at];
    made.area_at[at + 1] = made.area_at[at] + area;
    area = round_up(area / level->lanes, SLICE_STEP) + (uint64_t)SLICE_STEP * WIDEST_PARTIAL;
    for (uint32_t i = 0; i < level->size; i++) {
      TRY(peer_reach(team, level->peers[i]));
      shared |= level->peers[i]->near && level->peers[i]->node != team_node(team)->id;
    }
  }
  uint64_t size =
      FLIGHTS * (made.area_at[hierarchy->count + 1] = made.area_at[hierarchy->count] + area);
  TRY(shared ? driver->allocate(driver, size, true, &made.region)
             : blob_new(size, false, &made.region));
  if (!(team->pipeline = malloc(sizeof made))) {
    blob_drop(made.region);
    return FAIL_MEMORY();
  }
  *team->pipeline = made;
  return COORD_OK;
}

coord_status pipeline_begin(struct call *call) {
  if (!call->team->pipeline)
    TRY(make_pipeline(call->team));
  call->team->pipeline->chunks = call->team->pipeline->offset = 0;
  return COORD_OK;
}

/* A chunk is of one dtype, and in an allgather of one member's. */
static void start_chunk(struct call *call, struct flight *flight) {
  const struct team *team = call->team;
  const struct payload *payload = &call->payload;
  struct pipeline *pipeline = team->pipeline;
  uint64_t offset = pipeline->offset;
  uint64_t end = payload->size;
  char *areas = pipeline->region->data +
                pipeline->chunks % FLIGHTS * pipeline->area_at[team->lanes->count + 1];
  *flight = (struct flight){.active = true,
                            .holds = call->root == team->rank,
                            .chunk = pipeline->chunks++,
                            .offset = offset,
                            .element = 1,
                            .partial = 1,
                            .areas = areas};
  if (call->op->code == OP_TEAM_ALLGATHER) {
    uint64_t own = payload->size / team->size;
    flight->holds = offset / own == team->rank;
    end = (offset / own + 1) * own;
  } else if (call->op->code == OP_TEAM_ALLREDUCE) {
    const struct leaf *leaf = payload_leaf(payload, offset);
    flight->holds = true;
    flight->dtype = leaf->dtype;
    flight->element = coord_dtype_size(leaf->dtype);
    flight->partial = reduce_partial_size(leaf->dtype, call->reduction);
    while (leaf < payload->leaves + payload->count && leaf->dtype == flight->dtype &&
           leaf->start < offset + CHUNK_BYTES)
      leaf++;
    end = leaf[-1].start + leaf[-1].size;
  }
  uint64_t most = CHUNK_BYTES / flight->partial;
  uint64_t count = (end - offset) / flight->element;
  flight->counts[0] = count < most ? count : most;
  pipeline->offset += flight->counts[0] * flight->element;
}

static char *area_of(const struct call *call, const struct flight *flight, uint32_t at) {
  return flight->areas + call->team->pipeline->area_at[at];
}

static uint64_t flight_tag(const struct call *call, const struct flight *flight, uint32_t at) {
  bool rising = flight->step < call->team->lanes->count;
  return tag_of(call, (flight->chunk + 1) * STEPS_OF_A_CHUNK + (uint64_t)2 * at + rising);
}

static coord_status malformed(void) {
  return FAIL(COORD_INVALID, "a member of the team sent a slice of the wrong size");
}

static coord_status send_slices(struct call *call, const struct flight *flight, uint32_t at) {
  const struct level *level = &call->team->lanes->levels[at];
  size_t width = at ? flight->partial : flight->element;
  for (uint32_t lane = 0; lane < level->lanes; lane++) {
    struct slice slice = slice_of(flight->counts[at], level->lanes, lane);
    char *data = area_of(call, flight, at) + slice.start * width;
    uint64_t size = flight->holds ? slice.count * width : 0;
    if (lane == level->own)
      continue;
    if (at == 0)
      payload_read(&call->payload, flight->offset + slice.start * width, size, data);
    TRY(piece_send(call->team, level->peers[lane], flight_tag(call, flight, at), data, size,
                   call->team->pipeline->region));
  }
  return COORD_OK;
}

/* With one level, a member writes its finished slice into its tensors as it goes, a block at a
 * time, while the cache still has both. */
static bool writes_as_it_reduces(const struct call *call) {
  return call->op->code == OP_TEAM_ALLREDUCE && call->team->lanes->levels->top;
}

static bool can_reduce_in_place(const struct call *call, struct piece *const *pieces) {
  const struct level *level = call->team->lanes->levels;
  bool can = writes_as_it_reduces(call) && level->size > 1;
  for (uint32_t i = 0; can && i < level->size; i++)
    can = !pieces[i] ||
          (pieces[i]->blob && pieces[i]->blob == level->peers[i]->regions[FOR_COLLECTIVES]);
  return can;
}

/* At the first level the member's own slice is still in its tensors, which may be several. */
static void reduce_slices(struct call *call, struct flight *flight, uint32_t at, struct slice slice,
                          struct piece *const *pieces) {
  const struct level *level = &call->team->lanes->levels[at];
  flight->in_place = can_reduce_in_place(call, pieces);
  char *out = flight->in_place ? (char *)pieces[!level->own]->data : area_of(call, flight, at + 1);
  const void *sources[SUBGROUP_MOST];
  size_t width = at ? flight->partial : flight->element;
  struct reduction job = {flight->dtype, call->reduction, at != 0, !level->top, call->team->size,
                          slice.count,   level->size,     sources, NULL};
  for (uint64_t done = 0; done < slice.count; done += job.count) {
    uint64_t within = (slice.start + done) * width;
    const char *own = area_of(call, flight, at) + within;
    if (at == 0) {
      const struct leaf *leaf = payload_leaf(&call->payload, flight->offset + within);
      uint64_t passed = flight->offset + within - leaf->start;
      uint64_t left = (leaf->size - passed) / width;
      left = left < BLOCK_BYTES / width ? left : BLOCK_BYTES / width;
      own = leaf->data + passed;
      job.count = left < slice.count - done ? left : slice.count - done;
    }
    for (uint32_t i = 0; i < level->size; i++)
      sources[i] = pieces[i] ? pieces[i]->data + done * width : own;
    job.out = out + done * (level->top ? flight->element : flight->partial);
    tensor_reduce(&job, reduce_best_path());
    if (writes_as_it_reduces(call))
      payload_write(&call->payload, flight->offset + within, job.count * width, job.out);
    for (uint32_t i = 0; flight->in_place && i < level->size; i++)
      if (pieces[i] && sources[i] != job.out)
        memcpy((void *)sources[i], job.out, job.count * width);
  }
}

static coord_status combine(struct call *call, struct flight *flight, uint32_t at,
                            struct piece *const *pieces) {
  const struct level *level = &call->team->lanes->levels[at];
  struct slice slice = slice_of(flight->counts[at], level->lanes, level->own);
  uint64_t size = slice.count * (at ? flight->partial : flight->element);
  bool reduces = call->op->code == OP_TEAM_ALLREDUCE;
  const char *found = NULL;
  char *out = area_of(call, flight, at + 1);
  for (uint32_t i = 0; i < level->size; i++) {
    if (pieces[i] && pieces[i]->size != size && (reduces || pieces[i]->size))
      return malformed();
    found = pieces[i] && pieces[i]->size ? pieces[i]->data : found;
  }
  flight->counts[at + 1] = slice.count;
  if (reduces)
    reduce_slices(call, flight, at, slice, pieces);
  else if (flight->holds && at == 0)
    payload_read(&call->payload, flight->offset + slice.start, size, out);
  else if (flight->holds || found)
    memcpy(out, found ? found : area_of(call, flight, at) + slice.start, size);
  flight->holds |= found != NULL;
  return COORD_OK;
}

static coord_status send_result(struct call *call, const struct flight *flight, uint32_t at) {
  const struct level *level = &call->team->lanes->levels[at];
  uint64_t size = flight->in_place ? 0 : flight->counts[at + 1] * flight->element;
  for (uint32_t i = 0; i < level->size; i++)
    if (i != level->own)
      TRY(piece_send(call->team, level->peers[i], flight_tag(call, flight, at),
                     area_of(call, flight, at + 1), size, call->team->pipeline->region));
  return COORD_OK;
}

static coord_status assemble(struct call *call, const struct flight *flight, uint32_t at,
                             struct piece *const *pieces) {
  const struct level *level = &call->team->lanes->levels[at];
  if (at == 0 && call->op->code == OP_TEAM_BROADCAST && call->root == call->team->rank)
    return COORD_OK;
  for (uint32_t lane = 0; lane < level->lanes; lane++) {
    struct slice slice = slice_of(flight->counts[at], level->lanes, lane);
    const char *data = pieces[lane] ? pieces[lane]->data : area_of(call, flight, at + 1);
    uint64_t start = slice.start * flight->element;
    uint64_t size = slice.count * flight->element;
    if (pieces[lane] && !pieces[lane]->size && writes_as_it_reduces(call))
      data = area_of(call, flight, at) + start;
    else if (pieces[lane] && pieces[lane]->size != size)
      return malformed();
    if (!pieces[lane] && writes_as_it_reduces(call))
      continue;
    if (at == 0)
      payload_write(&call->payload, flight->offset + start, size, data);
    else
      memcpy(area_of(call, flight, at) + start, data, size);
  }
  return COORD_OK;
}

/* Takes the chunk through as many steps as it can. */
static coord_status advance_chunk(struct call *call, struct flight *flight) {
  const struct hierarchy *hierarchy = call->team->lanes;
  struct piece *pieces[SUBGROUP_MOST];
  for (; flight->step < 2 * hierarchy->count; flight->step++, flight->sent = false) {
    bool rising = flight->step < hierarchy->count;
    uint32_t at = rising ? flight->step : 2 * hierarchy->count - 1 - flight->step;
    const struct level *level = &hierarchy->levels[at];
    bool has_lane = level->own < level->lanes;
    if (!flight->sent && (rising || has_lane))
      TRY((rising ? send_slices : send_result)(call, flight, at));
    flight->sent = true;
    if (rising && !has_lane)
      continue;
    if (!pieces_find(call, level, rising ? level->size : level->lanes, flight_tag(call, flight, at),
                     pieces))
      return COORD_OK;
    coord_status status =
        rising ? combine(call, flight, at, pieces) : assemble(call, flight, at, pieces);
    pieces_free(pieces);
    TRY(status);
  }
  flight->active = false;
  return COORD_OK;
}

coord_status pipeline_advance(struct call *call, bool *finished) {
  struct pipeline *pipeline = call->team->pipeline;
  *finished = true;
  for (uint64_t i = 0; i < FLIGHTS; i++) {
    struct flight *flight = &pipeline->flights[(pipeline->chunks + i) % FLIGHTS];
    if (flight->active)
      TRY(advance_chunk(call, flight));
    *finished &= !flight->active;
  }
  while (pipeline->offset < call->payload.size) {
    struct flight *flight = &pipeline->flights[pipeline->chunks % FLIGHTS];
    if (flight->active)
      break;
    start_chunk(call, flight);
    TRY(advance_chunk(call, flight));
    *finished &= !flight->active;
  }
  return COORD_OK;
}
