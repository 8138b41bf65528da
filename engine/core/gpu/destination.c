#include "core/gpu/destination.h"

#include "base/error.h"

#include <stdlib.h>

/* Stands for all the tensors that a binding's allocator gave for one value. */
struct adopted {
  struct blob blob;
  const coord_allocator *allocator;
  void *token;
};

void destination_free(struct destination *destination) {
  for (uint32_t i = 0; i < destination->count; i++)
    blob_drop(destination->tensors[i].owner);
  free(destination->tensors);
  *destination = (struct destination){0};
}

static coord_status begin(struct destination *destination, uint32_t count) {
  *destination = (struct destination){.tensors = calloc(count + 1, sizeof *destination->tensors)};
  return destination->tensors ? COORD_OK : FAIL_MEMORY();
}

static void add(struct destination *destination, struct span span, uint64_t size) {
  blob_hold(span.owner);
  destination->tensors[destination->count++] = segment_at(span, size);
}

static coord_status finish(struct destination *destination, coord_status status) {
  if (status != COORD_OK)
    destination_free(destination);
  return status;
}

/* A large tensor has an allocation to itself, so that it can be kept, or written, without the rest.
 */
coord_status destination_allocate(struct destination *destination, coord_device *device,
                                  const coord_item *tensors, uint32_t count) {
  struct blob *shared = NULL;
  uint64_t size = 0;
  for (uint32_t i = 0; i < count; i++)
    size += tensors[i].size > SMALL_TENSOR ? 0 : round_up(tensors[i].size, TENSOR_ALIGN);
  coord_status status = begin(destination, count);
  if (status == COORD_OK && size)
    status = device_allocate(device, FOR_IMPORT, size, &shared);
  for (uint64_t i = 0, offset = 0; i < count && status == COORD_OK; i++) {
    struct blob *own = NULL;
    if (shared && tensors[i].size <= SMALL_TENSOR) {
      add(destination, span_at(span_over(device, shared), offset), tensors[i].size);
      offset += round_up(tensors[i].size, TENSOR_ALIGN);
    } else if ((status = device_allocate(device, FOR_IMPORT, tensors[i].size, &own)) == COORD_OK) {
      add(destination, span_over(device, own), tensors[i].size);
      blob_drop(own);
    }
  }
  blob_drop(shared);
  return finish(destination, status);
}

static coord_status add_listed(struct destination *destination, coord_device *device,
                               const coord_item *tensors, uint32_t count, const coord_value *list) {
  coord_reader reader = {list, 0};
  coord_item item;
  TRY(reader_expect(&reader, COORD_TYPE_LIST, &item));
  bool fits = item.size == count;
  for (uint32_t i = 0; i < count && fits; i++) {
    TRY(reader_expect(&reader, COORD_TYPE_TENSOR, &item));
    fits = item.size == tensors[i].size && item.device == device &&
           (!i || item.stream == destination->tensors->stream);
    add(destination, span_of(&item), item.size);
  }
  return fits ? COORD_OK : FAIL(COORD_MISMATCH, "the tensors cannot be copied to where they lie");
}

coord_status destination_in_op(struct destination *destination, coord_device *device,
                               const coord_item *tensors, uint32_t count, coord_op *op,
                               const coord_value *list) {
  TRY(begin(destination, count));
  destination->op = op;
  return finish(destination, add_listed(destination, device, tensors, count, list));
}

static void destroy_adopted(struct blob *blob) {
  struct adopted *adopted = (struct adopted *)blob;
  adopted->allocator->release(adopted->token);
  free(adopted);
}

coord_status destination_adopt(struct destination *destination, coord_device *device,
                               const coord_item *tensors, uint32_t count,
                               const coord_allocator *allocator, void *token) {
  struct adopted *adopted = malloc(sizeof *adopted);
  if (!adopted) {
    allocator->release(token);
    return FAIL_MEMORY();
  }
  *adopted = (struct adopted){{1, NULL, 0, destroy_adopted}, allocator, token};
  coord_status status = begin(destination, count);
  for (uint32_t i = 0; i < count && status == COORD_OK; i++)
    add(destination,
        (struct span){(char *)tensors[i].data, device, tensors->stream, &adopted->blob},
        tensors[i].size);
  blob_drop(&adopted->blob);
  return status;
}

void *coord_reader_allocation(coord_reader reader) {
  coord_item item;
  struct segment where;
  bool adopted = reader_next(&reader, &item, &where) == COORD_OK && where.owner &&
                 where.owner->destroy == destroy_adopted;
  return adopted ? ((struct adopted *)where.owner)->token : NULL;
}
