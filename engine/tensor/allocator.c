#include "tensor/allocator.h"

#include "base/error.h"
#include "tensor/device.h"

#include <assert.h>
#include <inttypes.h>
#include <stdlib.h>

/* An IPC handle exposes whole pages, so memory that may be exported has its pages to itself. */
enum { LEAST_BYTES = 512, PAGE_BYTES = 2 << 20 };

struct allocation {
  struct blob blob; /* its size is what was last asked for */
  struct entry entry;
  struct list in_bin, in_freed;
  coord_device *device;
  uint64_t capacity;
  void *idle; /* an event, recorded when it is freed */
  unsigned importers;
  enum purpose purpose;
  bool escaped, swept;
};

static atomic_bool overfull;

static uint64_t capacity_for(uint64_t size) {
  uint64_t capacity = LEAST_BYTES;
  if (size > SMALL_TENSOR)
    return round_up(size, PAGE_BYTES);
  while (capacity < size)
    capacity *= 2;
  return capacity;
}

static struct list *bin_of(coord_device *device, uint64_t capacity) {
  return &device->cache.bins[63 - __builtin_clzll(capacity)];
}

static void uncache(struct allocation *allocation) {
  assert(list_linked(&allocation->in_freed));
  assert(allocation->capacity <= allocation->device->cache.bytes);
  list_remove(&allocation->in_bin);
  list_remove(&allocation->in_freed);
  allocation->device->cache.bytes -= allocation->capacity;
  if (allocation->purpose == FOR_TENSOR)
    allocation->device->cache.tensor_bytes -= allocation->capacity;
  if (allocation->importers)
    device_stats.held -= allocation->blob.size;
}

static void give_back(struct allocation *allocation) {
  assert(!allocation->importers && !allocation->blob.references);
  coord_device *device = allocation->device;
  uncache(allocation);
  table_remove(&device->cache.allocations, &allocation->entry);
  (void)device->plugin->event_wait(device->index, allocation->idle);
  device->plugin->release(device->index, allocation->blob.data);
  device->plugin->event_free(device->index, allocation->idle);
  free(allocation);
}

static void trim(coord_device *device, uint64_t keep) {
  LIST_EACH (struct allocation, allocation, &device->cache.freed, in_freed) {
    if (device->cache.bytes <= keep)
      break;
    if (!allocation->importers)
      give_back(allocation);
  }
}

void cache_empty(coord_device *device) {
  if (device->forked)
    return;
  device->lock(device, true);
  trim(device, 0);
  device->lock(device, false);
}

coord_status coord_device_free_memory(coord_device *device, uint64_t *bytes) {
  if (!device || !bytes)
    return FAIL(COORD_INVALID, "only a GPU can be asked for its free memory");
  cache_empty(device);
  return DEVICE_CALL(device, free_memory, bytes);
}

/* Called once an allocation has been freed and no other process has it open. */
static void on_unused(struct allocation *allocation) {
  coord_device *device = allocation->device;
  bool too_large = allocation->purpose == FOR_TENSOR && allocation->capacity > CACHE_BYTES;
  device_stats.held -= allocation->blob.size;
  if (allocation->escaped || too_large)
    give_back(allocation);
  LIST_EACH (struct allocation, oldest, &device->cache.freed, in_freed) {
    if (device->cache.tensor_bytes <= CACHE_BYTES)
      break;
    if (oldest->purpose == FOR_TENSOR && !oldest->importers)
      give_back(oldest);
  }
}

static void free_allocation(struct blob *blob) {
  struct allocation *allocation = (struct allocation *)blob;
  coord_device *device = allocation->device;
  if (device->forked)
    return;
  device->lock(device, true);
  if (device->plugin->event_record(device->index, device->stream, allocation->idle) != COORD_OK)
    allocation->escaped = true;
  if (!allocation->escaped)
    list_append(bin_of(device, allocation->capacity), &allocation->in_bin);
  list_append(&device->cache.freed, &allocation->in_freed);
  device->cache.bytes += allocation->capacity;
  if (allocation->purpose == FOR_TENSOR)
    device->cache.tensor_bytes += allocation->capacity;
  allocation->swept = false;
  if (!allocation->importers)
    on_unused(allocation);
  if (device->cache.bytes > CACHE_BYTES)
    overfull = true;
  device->lock(device, false);
}

bool is_allocation(const struct blob *blob) {
  return blob && blob->destroy == free_allocation;
}

void allocation_escape(struct blob *blob) {
  if (is_allocation(blob))
    ((struct allocation *)blob)->escaped = true;
}

bool allocation_share(coord_device *device, const void *base, bool shared) {
  device->lock(device, true);
  struct allocation *allocation =
      TABLE_FIND(&device->cache.allocations, &base, sizeof base, struct allocation, entry);
  bool found = allocation != NULL;
  assert(!found || shared || allocation->importers);
  if (found && shared && !allocation->importers++ && list_linked(&allocation->in_freed))
    device_stats.held += allocation->blob.size;
  if (found && !shared && !--allocation->importers && list_linked(&allocation->in_freed))
    on_unused(allocation);
  device->lock(device, false);
  return found;
}

static struct allocation *take_cached(coord_device *device, enum purpose purpose,
                                      uint64_t capacity) {
  LIST_EACH (struct allocation, allocation, bin_of(device, capacity), in_bin) {
    bool ready = purpose != FOR_IMPORT;
    if (allocation->capacity < capacity)
      continue;
    if (!ready &&
        (DEVICE_CALL(device, event_query, allocation->idle, &ready) != COORD_OK || !ready))
      break; /* the rest were freed later */
    uncache(allocation);
    return allocation;
  }
  return NULL;
}

static coord_status allocate_from_driver(struct allocation *allocation) {
  coord_device *device = allocation->device;
  void *data = NULL;
  TRY(DEVICE_CALL(device, event_new, NULL, &allocation->idle));
  if (device->cache.bytes > CACHE_BYTES + allocation->capacity) /* so the total does not grow */
    trim(device, device->cache.bytes - allocation->capacity);
  else
    trim(device, CACHE_BYTES);
  coord_status status = DEVICE_CALL(device, allocate, allocation->capacity, &data);
  if (status == COORD_LIMIT && device->cache.bytes) {
    trim(device, 0);
    status = DEVICE_CALL(device, allocate, allocation->capacity, &data);
  }
  TRY(status);
  allocation->blob.data = data;
  return table_add(&device->cache.allocations, &allocation->entry, &allocation->blob.data,
                   sizeof data);
}

static coord_status take_new(coord_device *device, uint64_t capacity, struct allocation **made) {
  struct allocation *allocation = calloc(1, sizeof *allocation);
  if (!allocation)
    return FAIL_MEMORY();
  allocation->device = device;
  allocation->capacity = capacity;
  coord_status status = allocate_from_driver(allocation);
  if (status == COORD_OK) {
    *made = allocation;
    return COORD_OK;
  }
  if (allocation->blob.data)
    device->plugin->release(device->index, allocation->blob.data);
  if (allocation->idle)
    device->plugin->event_free(device->index, allocation->idle);
  free(allocation);
  return status;
}

coord_status device_allocate(coord_device *device, enum purpose purpose, uint64_t size,
                             struct blob **blob) {
  uint64_t capacity = capacity_for(size);
  if (device->forked)
    return device_forked();
  device->lock(device, true);
  struct allocation *allocation = take_cached(device, purpose, capacity);
  coord_status status = allocation ? COORD_OK : take_new(device, capacity, &allocation);
  if (status == COORD_OK) {
    assert(!allocation->blob.references && allocation->capacity >= size);
    allocation->blob.references = 1;
    allocation->blob.size = size;
    allocation->blob.destroy = free_allocation;
    allocation->purpose = purpose;
    device_stats.held += size;
    *blob = &allocation->blob;
  }
  device->lock(device, false);
  if (status == COORD_LIMIT)
    error_format("%s is out of memory for %" PRIu64 " bytes", device->name, size);
  return status;
}

bool caches_overfull(void) {
  return overfull;
}

static void sweep(coord_device *device) {
  device->lock(device, true);
  LIST_EACH (struct allocation, allocation, &device->cache.freed, in_freed) {
    if (device->cache.bytes <= CACHE_BYTES)
      break;
    if (allocation->swept && !allocation->importers)
      give_back(allocation);
    else
      allocation->swept = true;
  }
  if (device->cache.bytes > CACHE_BYTES)
    overfull = true;
  device->lock(device, false);
}

void caches_sweep(void) {
  if (!atomic_exchange(&overfull, false))
    return;
  for (int index = 0; index < MOST_DEVICES; index++)
    if (device_started(index) && !device_started(index)->forked)
      sweep(device_started(index));
}
