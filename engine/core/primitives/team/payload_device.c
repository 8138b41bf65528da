/* Payload that lies on a GPU: staged for the paths that need host memory, or listed for the rest.
 */
#include "base/error.h"
#include "base/overlap.h"
#include "core/gpu/path.h"
#include "core/primitives/team/payload.h"

#include <stdlib.h>

bool payload_suits_gpu_collective(const struct payload *payload, uint32_t parts) {
  if (payload->size / parts < WORTH_EXPORTING)
    return false;
  for (uint32_t i = 0; i < payload->count; i++)
    if (!payload->leaves[i].device)
      return false;
  return true;
}

static coord_status download(const struct payload *payload, uint64_t start, uint64_t end) {
  uint32_t count = 0;
  uint64_t bytes = 0;
  for (uint32_t i = 0; i < payload->count; i++) {
    const struct leaf *leaf = &payload->leaves[i];
    if (!leaf->device || leaf->start < start || leaf->start >= end)
      continue;
    payload->returns[count++] = (struct move){
        span_at(span_over(NULL, payload->staged), leaf->start), leaf_span(leaf), leaf->size};
    bytes += leaf->size;
  }
  TRY(spans_copy(payload->returns, count));
  device_stats.sent[COORD_PATH_STAGED] += bytes;
  return COORD_OK;
}

coord_status payload_stage(struct payload *payload, struct driver *driver, uint64_t start,
                           uint64_t end, bool written) {
  if (!payload->on_device)
    return COORD_OK;
  if (!payload->staged)
    TRY(payload->size > WORTH_PINNING
            ? driver->allocate(driver, payload->size, false, &payload->staged)
            : blob_new(payload->size, false, &payload->staged));
  if (!payload->returns && !(payload->returns = calloc(payload->count, sizeof *payload->returns)))
    return FAIL_MEMORY();
  TRY(download(payload, start, end));
  for (struct leaf *leaf = payload->leaves; leaf != payload->leaves + payload->count; leaf++) {
    if (!leaf->device)
      continue;
    struct span host = span_at(span_over(NULL, payload->staged), leaf->start);
    if (written)
      payload->returns[payload->return_count++] = (struct move){leaf_span(leaf), host, leaf->size};
    leaf->data = host.data;
    leaf->device = NULL;
  }
  payload->on_device = false;
  return COORD_OK;
}

coord_status payload_deliver(const struct payload *payload) {
  for (const struct repeat *repeat = payload->repeats; repeat; repeat = repeat->next)
    TRY(repeat_check(repeat->tensor, repeat->data, repeat->size));
  for (uint32_t i = 0; i < payload->return_count; i++)
    device_stats.received[COORD_PATH_STAGED] += payload->returns[i].size;
  return payload->return_count ? spans_copy(payload->returns, payload->return_count) : COORD_OK;
}

struct leaf payload_part(const struct payload *payload, uint64_t start, uint64_t end) {
  struct leaf part = *payload_leaf(payload, start);
  uint64_t within = start - part.start;
  part.data += within;
  part.start = start;
  part.size = part.size - within < end - start ? part.size - within : end - start;
  return part;
}

static size_t count_parts(const struct payload *payload, uint64_t start, uint64_t end) {
  return start < end ? (size_t)(payload_leaf(payload, end - 1) - payload_leaf(payload, start)) + 1
                     : 0;
}

coord_status payload_list(const struct payload *payload, uint64_t start, uint64_t end,
                          coord_value *list) {
  TRY(coord_value_add_list(list, count_parts(payload, start, end)));
  while (start < end) {
    struct leaf part = payload_part(payload, start, end);
    coord_item item = {.type = COORD_TYPE_TENSOR,
                       .data = part.data,
                       .size = part.size,
                       .dtype = COORD_U8,
                       .dims = 1,
                       .shape = {part.size},
                       .device = part.device,
                       .stream = part.stream};
    TRY(value_add_elements(list, &item, NULL, true));
    start += part.size;
  }
  return COORD_OK;
}

coord_status payload_next_listed(coord_reader *reader, const struct leaf *part, struct span *span) {
  coord_item item;
  TRY(coord_reader_next(reader, &item));
  if (item.type != COORD_TYPE_TENSOR || item.size != part->size)
    return FAIL(COORD_INVALID, "a member of the team sent what does not fit the call");
  if (part->device && !item.device)
    device_stats.received[COORD_PATH_STAGED] += item.size;
  *span = span_within(reader->value, &item);
  return COORD_OK;
}

coord_status payload_unlist(const struct payload *payload, uint64_t start, uint64_t end,
                            const coord_value *list) {
  coord_reader reader = {list, 0};
  coord_item item;
  size_t count = count_parts(payload, start, end);
  TRY(reader_expect(&reader, COORD_TYPE_LIST, &item));
  struct move *moves = calloc(count + 1, sizeof *moves);
  coord_status status = moves ? COORD_OK : FAIL_MEMORY();
  for (size_t i = 0; i < count && status == COORD_OK; start += moves[i++].size) {
    struct leaf part = payload_part(payload, start, end);
    moves[i] = (struct move){.to = leaf_span(&part), .size = part.size};
    status = payload_next_listed(&reader, &part, &moves[i].from);
  }
  if (status == COORD_OK)
    status = spans_copy(moves, count);
  free(moves);
  return status;
}
