#include "core/gpu/mappings.h"

#include "base/error.h"

#include <assert.h>
#include <stdlib.h>

struct mapping {
  struct entry entry;
  uint64_t allocation, address, size;
  void *data;
  bool foreign, used_lately;
};

struct opened_event {
  struct list node;
  uint64_t id;
  void *event;
};

static struct mapping *find(const struct mappings *mappings, uint64_t allocation) {
  return TABLE_FIND(&mappings->memory, &allocation, sizeof allocation, struct mapping, entry);
}

static void close_mapping(struct mappings *mappings, struct mapping *mapping) {
  if (mapping->data)
    mappings->device->plugin->close_memory(mappings->device->index, mapping->data);
  table_remove(&mappings->memory, &mapping->entry);
  free(mapping);
}

/* Closes the mappings that overlap a new one. The exporter has freed them, and CUDA would refuse to
 * map the same addresses twice. */
static void close_overlapping(struct mappings *mappings, const struct source *source) {
  TABLE_EACH (struct mapping, mapping, &mappings->memory, entry)
    if (mapping->address < source->address + source->size &&
        source->address < mapping->address + mapping->size)
      close_mapping(mappings, mapping);
}

static coord_status open_memory(struct mappings *mappings, const struct source *source) {
  struct mapping *mapping = find(mappings, source->allocation);
  if (mapping) {
    mapping->used_lately = true;
    return COORD_OK;
  }
  close_overlapping(mappings, source);
  if (!(mapping = TABLE_NEW(&mappings->memory, &source->allocation, struct mapping, allocation)))
    return FAIL_MEMORY();
  mapping->address = source->address;
  mapping->size = source->size;
  mapping->foreign = source->foreign;
  mapping->used_lately = true;
  coord_status status = DEVICE_CALL(mappings->device, open_memory, &source->handle, &mapping->data);
  if (status == COORD_OK)
    device_stats.opened++;
  else
    close_mapping(mappings, mapping);
  return status;
}

static coord_status open_event(struct mappings *mappings, const struct offer *offer, void **event) {
  LIST_EACH (struct opened_event, opened, &mappings->events, node) {
    if (opened->id == offer->event) {
      *event = opened->event;
      return COORD_OK;
    }
  }
  struct opened_event *opened = malloc(sizeof *opened);
  if (!opened)
    return FAIL_MEMORY();
  coord_status status = DEVICE_CALL(mappings->device, open_event, &offer->event_handle, event);
  *opened = (struct opened_event){.id = offer->event, .event = *event};
  if (status == COORD_OK)
    list_append(&mappings->events, &opened->node);
  else
    free(opened);
  return status;
}

coord_status mappings_open(struct mappings *mappings, coord_device *device, struct offer *offer,
                           void **ready) {
  const struct source *sources = offer_sources(offer);
  if (mappings->device != device)
    mappings_free(mappings);
  mappings->device = device;
  if (!mappings->mark)
    TRY(DEVICE_CALL(device, event_new, NULL, &mappings->mark));
  for (uint64_t i = 0; i < offer->count; i++)
    TRY(open_memory(mappings, &sources[i]));
  for (uint64_t i = 0; i < offer->count; i++) {
    const struct mapping *mapping = find(mappings, sources[i].allocation);
    if (!mapping || mapping->size != sources[i].size)
      return FAIL(COORD_INVALID, "the allocations of an offer contradict each other");
  }
  *ready = NULL;
  return offer->event ? open_event(mappings, offer, ready) : COORD_OK;
}

struct span mappings_span(const struct mappings *mappings, const struct source *source) {
  const struct mapping *mapping = find(mappings, source->allocation);
  assert(mapping && mapping->size == source->size);
  return span_at(span_on(mappings->device, mapping->data), source->offset);
}

void mappings_close(struct mappings *mappings, uint64_t allocation) {
  struct mapping *mapping = find(mappings, allocation);
  if (mapping)
    close_mapping(mappings, mapping);
}

bool mappings_sweep(struct mappings *mappings) {
  bool left = false;
  TABLE_EACH (struct mapping, mapping, &mappings->memory, entry) {
    if (mapping->foreign && !mapping->used_lately) {
      close_mapping(mappings, mapping);
    } else {
      mapping->used_lately = false;
      left |= mapping->foreign;
    }
  }
  return left;
}

void mappings_free(struct mappings *mappings) {
  const coord_device *device = mappings->device;
  TABLE_EACH (struct mapping, mapping, &mappings->memory, entry)
    close_mapping(mappings, mapping);
  for (struct opened_event *opened;
       (opened = LIST_POP(&mappings->events, struct opened_event, node)); free(opened))
    device->plugin->event_free(device->index, opened->event);
  if (mappings->mark)
    device->plugin->event_free(device->index, mappings->mark);
  *mappings = (struct mappings){0};
}
