#include "os/memory/arena.h"

#include "os/os.h"
#include "tensor/device.h"

#include <assert.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/sysinfo.h>
#include <unistd.h>

enum { PAGE = 1 << CLASS_LEAST, IDLE_SLABS = 32, GENERATIONS = 509 };

/* How much memory that no block uses a process keeps pinned. */
#define IDLE_PINNED_BYTES (UINT64_C(1) << 30)

_Static_assert(2 * WORTH_PINNING >= 1 << SLAB_CLASS, "a pinned block has a slab to itself");

/* The first page of the arena. */
struct header {
  _Atomic uint64_t end; /* of the slabs that have been taken */

  /* A slab's generation is incremented before any of its pages are freed. A GPU goes on using the
   * pages that it pinned, so a pin is valid only while the generation is unchanged. */
  _Atomic uint64_t generations[GENERATIONS];
};

_Static_assert(sizeof(struct header) <= PAGE, "the header is one page");

struct mapping {
  struct entry entry;
  struct list in_idle;
  uint64_t slab;
  char *base;
  size_t blocks;
  coord_device *pinner; /* NULL unless it is pinned */
  uint64_t pinned, generation;
};

struct spare {
  struct list in_class, in_resident;
  uint64_t locator, resident;
};

struct block {
  struct blob blob;
  struct arena *arena;
  struct mapping *mapping;
  uint64_t locator;
  uint64_t resident; /* for one made here: the bytes of it that have pages */
  bool counted, unpinnable;
};

struct arena {
  pthread_mutex_t lock; /* a block may be dropped by any thread */
  size_t references;
  pid_t process; /* a forked child releases nothing: the references are its parent's */
  int memory, to_agent;
  update_receiver *receiver;
  void *receiver_context;
  struct header *header;
  struct table mappings;
  struct list idle;
  size_t idle_count;
  uint64_t fresh[CLASS_MOST + 1];     /* the next block of this process's slab, or 0 */
  struct list spares[CLASS_MOST + 1]; /* resident ones first */
  struct list resident;               /* oldest first */
  uint64_t resident_bytes;
};

/* It checks RLIMIT_FSIZE first, because growing a file past that raises SIGXFSZ. */
static coord_status grow(int descriptor, uint64_t size) {
  struct rlimit limit;
  if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && size > limit.rlim_cur)
    return FAIL(COORD_LIMIT, "shared memory counts as a file, and `ulimit -f` is too low for it");
  if (ftruncate(descriptor, (off_t)size) != 0 && errno != EPERM) /* another has grown it further */
    return os_fail(errno, "shared memory could not grow");
  return COORD_OK;
}

coord_status memory_new(const char *name, uint64_t size, int *descriptor) {
  *descriptor = memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING);
  if (*descriptor < 0)
    return os_fail(errno, "shared memory could not be made");
  coord_status status = grow(*descriptor, size);
  if (status == COORD_OK && fcntl(*descriptor, F_ADD_SEALS, F_SEAL_SHRINK) != 0)
    status = os_fail(errno, "shared memory could not be sealed");
  if (status != COORD_OK) {
    close(*descriptor);
    *descriptor = -1;
  }
  return status;
}

static _Atomic uint64_t *generation_at(const struct arena *arena, uint64_t offset) {
  return &arena->header->generations[(offset >> SLAB_CLASS) % GENERATIONS];
}

void arena_free_range(struct arena *arena, uint64_t offset, uint64_t size) {
  assert(offset % PAGE == 0 && offset >> SLAB_CLASS);
  ++*generation_at(arena, offset);
  (void)fallocate(arena->memory, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, (off_t)offset,
                  (off_t)size);
}

coord_status arena_adopt(int memory, int to_agent, struct arena **made) {
  struct arena *arena = calloc(1, sizeof *arena);
  void *header =
      arena ? mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED, memory, 0) : MAP_FAILED;
  if (header == MAP_FAILED) {
    int error = errno;
    descriptor_close(memory);
    descriptor_close(to_agent);
    free(arena);
    return os_fail(error, "the host's shared memory could not be mapped");
  }
  pthread_mutex_init(&arena->lock, NULL);
  arena->references = 1;
  arena->process = getpid();
  arena->memory = memory;
  arena->to_agent = to_agent;
  arena->header = header;
  *made = arena;
  return COORD_OK;
}

void arena_report_to(struct arena *arena, update_receiver *receiver, void *context) {
  arena->receiver = receiver;
  arena->receiver_context = context;
}

static void unpin(struct arena *arena, struct mapping *mapping) {
  if (mapping->pinner && arena->process == getpid())
    mapping->pinner->plugin->unregister_host(mapping->pinner->index, mapping->base);
  mapping->pinner = NULL;
}

static bool pin_is_stale(const struct arena *arena, const struct mapping *mapping) {
  return mapping->generation != *generation_at(arena, mapping->slab);
}

/* Unpins idle slabs, except the most recently used ones that fit in IDLE_PINNED_BYTES. */
static void unpin_idle(struct arena *arena) {
  uint64_t kept = 0;
  for (struct list *at = arena->idle.prev; at != &arena->idle; at = at->prev) {
    struct mapping *mapping = CONTAINER(at, struct mapping, in_idle);
    if (pin_is_stale(arena, mapping) || kept + mapping->pinned > IDLE_PINNED_BYTES)
      unpin(arena, mapping);
    kept += mapping->pinner ? mapping->pinned : 0;
  }
}

static void unmap(struct arena *arena, struct mapping *mapping) {
  assert(!mapping->blocks);
  unpin(arena, mapping);
  munmap(mapping->base, slab_size(locator_class(mapping->slab)));
  table_remove(&arena->mappings, &mapping->entry);
  free(mapping);
}

void arena_drop(struct arena *arena) {
  if (!arena)
    return;
  pthread_mutex_lock(&arena->lock);
  assert(arena->references);
  bool last = --arena->references == 0;
  pthread_mutex_unlock(&arena->lock);
  if (!last)
    return;
  TABLE_EACH (struct mapping, mapping, &arena->mappings, entry)
    unmap(arena, mapping);
  for (unsigned class = CLASS_LEAST; class <= CLASS_MOST; class ++)
    for (struct spare *spare; (spare = LIST_POP(&arena->spares[class], struct spare, in_class));)
      free(spare);
  munmap(arena->header, PAGE);
  descriptor_close(arena->memory);
  descriptor_close(arena->to_agent);
  pthread_mutex_destroy(&arena->lock);
  free(arena);
}

/* The update is in the kernel when this returns, so a kill cannot lose it. The arena's lock must
 * not be held. */
static coord_status send_update(struct arena *arena, struct refcount_update update) {
  if (arena->receiver)
    return arena->receiver(arena->receiver_context, &update);
  while (arena->to_agent >= 0 && send(arena->to_agent, &update, sizeof update, MSG_NOSIGNAL) < 0) {
    if (errno == EPIPE || errno == ECONNRESET)
      break; /* with no agent, no block is ever used again */
    if (errno != EINTR)
      return os_fail(errno, "the agent could not be told of a block");
  }
  return COORD_OK;
}

static coord_status map_slab(struct arena *arena, uint64_t slab, struct mapping **made) {
  struct stat file;
  uint64_t size = slab_size(locator_class(slab));
  if (fstat(arena->memory, &file) != 0 || locator_offset(slab) + size > (uint64_t)file.st_size)
    return FAIL(COORD_INVALID, "it named a block that is not in the arena");
  struct mapping *mapping = calloc(1, sizeof *mapping);
  if (!mapping)
    return FAIL_MEMORY();
  mapping->slab = slab;
  mapping->base = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, arena->memory,
                       (off_t)locator_offset(slab));
  int error = errno;
  if (mapping->base == MAP_FAILED ||
      table_add(&arena->mappings, &mapping->entry, &mapping->slab, sizeof slab) != COORD_OK) {
    if (mapping->base != MAP_FAILED)
      munmap(mapping->base, size);
    free(mapping);
    return os_fail(error ? error : ENOMEM, "%" PRIu64 " bytes of shared memory could not be mapped",
                   size);
  }
  madvise(mapping->base, size, MADV_DONTDUMP);
  *made = mapping;
  return COORD_OK;
}

static void keep_spare(struct arena *arena, uint64_t locator, uint64_t resident) {
  struct list *class = &arena->spares[locator_class(locator)];
  struct spare *spare = calloc(1, sizeof *spare);
  if (!spare) {
    arena_free_range(arena, locator_offset(locator), resident);
    return;
  }
  *spare = (struct spare){.locator = locator, .resident = resident};
  list_insert_after(resident || !class->prev ? class : class->prev, &spare->in_class);
  if (resident)
    list_append(&arena->resident, &spare->in_resident);
  arena->resident_bytes += resident;
  while (arena->resident_bytes > RESIDENT_BYTES &&
         (spare = LIST_POP(&arena->resident, struct spare, in_resident))) {
    arena_free_range(arena, locator_offset(spare->locator), spare->resident);
    assert(spare->resident <= arena->resident_bytes);
    arena->resident_bytes -= spare->resident;
    spare->resident = 0;
    list_move(&arena->spares[locator_class(spare->locator)], &spare->in_class);
  }
}

void arena_take_back(struct arena *arena, uint64_t locator, uint64_t resident) {
  pthread_mutex_lock(&arena->lock);
  keep_spare(arena, locator, resident);
  pthread_mutex_unlock(&arena->lock);
}

static void destroy_block(struct blob *blob) {
  struct block *block = (struct block *)blob;
  struct arena *arena = block->arena;
  if (arena->process != getpid())
    return;
  pthread_mutex_lock(&arena->lock);
  assert(block->mapping->blocks && !list_linked(&block->mapping->in_idle));
  if (!block->counted)
    keep_spare(arena, block->locator, block->resident);
  if (--block->mapping->blocks == 0) {
    list_append(&arena->idle, &block->mapping->in_idle);
    if (block->mapping->pinner)
      unpin_idle(arena);
    if (++arena->idle_count > IDLE_SLABS) {
      arena->idle_count--;
      unmap(arena, LIST_POP(&arena->idle, struct mapping, in_idle));
    }
  }
  pthread_mutex_unlock(&arena->lock);
  if (block->counted) /* last, so that its slab is idle before its pages can be freed */
    (void)send_update(arena, (struct refcount_update){UPDATE_RELEASE, block->locator, 0, 0});
  free(block);
  arena_drop(arena);
}

static coord_status make_block(struct arena *arena, uint64_t locator, uint64_t size,
                               struct block **made) {
  uint64_t slab = locator_slab(locator);
  struct block *block = malloc(sizeof *block);
  if (!block)
    return FAIL_MEMORY();
  pthread_mutex_lock(&arena->lock);
  struct mapping *mapping = TABLE_FIND(&arena->mappings, &slab, sizeof slab, struct mapping, entry);
  coord_status status = mapping ? COORD_OK : map_slab(arena, slab, &mapping);
  if (status == COORD_OK) {
    arena->idle_count -= list_linked(&mapping->in_idle);
    list_remove(&mapping->in_idle);
    if (!mapping->blocks++ && mapping->pinner &&
        (mapping->pinned < size || pin_is_stale(arena, mapping)))
      unpin(arena, mapping);
    arena->references++;
    *block = (struct block){{1, mapping->base + (locator - slab), size, destroy_block},
                            arena,
                            mapping,
                            .locator = locator};
    *made = block;
  }
  pthread_mutex_unlock(&arena->lock);
  if (status != COORD_OK)
    free(block);
  return status;
}

static coord_status take_slab(struct arena *arena, unsigned class) {
  uint64_t size = slab_size(class);
  uint64_t end = atomic_load(&arena->header->end);
  uint64_t start = 0;
  do {
    start = round_up(end + !end, size);
  } while (!atomic_compare_exchange_weak(&arena->header->end, &end, start + size));
  if (!locator_valid(start | class))
    return FAIL(COORD_LIMIT, "the host's shared memory has no addresses left");
  TRY(grow(arena->memory, start + size));
  TRY(send_update(arena, (struct refcount_update){UPDATE_SLAB, start | class, 0, 0}));
  arena->fresh[class] = start | class;
  return COORD_OK;
}

static coord_status find_space(struct arena *arena, unsigned class, uint64_t *locator,
                               uint64_t *resident) {
  struct refcount_update update;
  while (arena->to_agent >= 0 &&
         recv(arena->to_agent, &update, sizeof update, MSG_DONTWAIT) == sizeof update)
    if (locator_valid(update.locator))
      arena_take_back(arena, update.locator, update.bytes);
  pthread_mutex_lock(&arena->lock);
  struct spare *spare = LIST_POP(&arena->spares[class], struct spare, in_class);
  if (spare) {
    list_remove(&spare->in_resident);
    arena->resident_bytes -= *resident = spare->resident;
    *locator = spare->locator;
  }
  pthread_mutex_unlock(&arena->lock);
  if (spare) {
    free(spare);
    return COORD_OK;
  }
  if (!arena->fresh[class])
    TRY(take_slab(arena, class));
  *locator = arena->fresh[class];
  uint64_t next = *locator + (UINT64_C(1) << class);
  arena->fresh[class] = locator_slab(next) == locator_slab(*locator) ? next : 0;
  return COORD_OK;
}

/* Allocates the block's pages now, so that a lack of memory is an error and not a later SIGBUS. */
static coord_status populate(struct arena *arena, struct block *block) {
  uint64_t needed = round_up(block->blob.size, PAGE);
  uint64_t had = block->resident;
  if (needed <= had)
    return COORD_OK;
  block->resident = needed;
  if (madvise(block->blob.data + had, needed - had, MADV_POPULATE_WRITE) == 0 ||
      (errno == EINVAL &&
       fallocate(arena->memory, 0, (off_t)locator_offset(block->locator), (off_t)needed) == 0))
    return COORD_OK;
  arena_free_range(arena, locator_offset(block->locator), needed);
  block->resident = 0;
  return FAIL(COORD_LIMIT, "out of shared memory for %" PRIu64 " bytes", block->blob.size);
}

coord_status arena_allocate(struct arena *arena, uint64_t size, struct blob **blob) {
  struct sysinfo system;
  struct block *block = NULL;
  uint64_t locator = 0;
  uint64_t resident = 0;
  unsigned class = CLASS_LEAST;
  if (size > RESIDENT_BYTES && sysinfo(&system) == 0 && size / system.mem_unit > system.totalram)
    return FAIL(COORD_LIMIT, "a value of %" PRIu64 " bytes is larger than this host's memory",
                size);
  while (UINT64_C(1) << class < size)
    class ++;
  TRY(find_space(arena, class, &locator, &resident));
  assert(locator_valid(locator) && locator_class(locator) == class);
  coord_status status = make_block(arena, locator, size, &block);
  if (status != COORD_OK) {
    arena_take_back(arena, locator, resident);
    return status;
  }
  block->resident = resident;
  status = populate(arena, block);
  if (status == COORD_OK)
    *blob = &block->blob;
  else
    blob_drop(&block->blob);
  return status;
}

bool arena_pin(coord_device *device, struct blob *blob) {
  struct block *block = (struct block *)blob;
  if (blob->destroy != destroy_block || device->forked)
    return false;
  struct mapping *mapping = block->mapping;
  pthread_mutex_lock(&block->arena->lock);
  if (!mapping->pinner && !block->unpinnable) {
    mapping->pinned = round_up(blob->size, PAGE);
    mapping->generation = *generation_at(block->arena, mapping->slab);
    block->unpinnable =
        device->plugin->register_host(device->index, mapping->base, mapping->pinned) != COORD_OK;
    mapping->pinner = block->unpinnable ? NULL : device;
  }
  bool pinned = mapping->pinner != NULL;
  pthread_mutex_unlock(&block->arena->lock);
  return pinned;
}

uint64_t arena_locator(const struct arena *arena, const struct blob *blob) {
  const struct block *block = (const struct block *)blob;
  return blob && blob->destroy == destroy_block && block->arena == arena ? block->locator : 0;
}

coord_status arena_grant(struct blob *blob, uint64_t holder) {
  assert(blob->destroy == destroy_block);
  struct block *block = (struct block *)blob;
  TRY(send_update(block->arena,
                  (struct refcount_update){block->counted ? UPDATE_GRANT : UPDATE_FIRST_GRANT,
                                           block->locator, holder, block->resident}));
  block->counted = true;
  return COORD_OK;
}

coord_status arena_receive(struct arena *arena, uint64_t locator, uint64_t size,
                           struct blob **blob) {
  struct block *block = NULL;
  if (!arena || !locator_valid(locator) || size > UINT64_C(1) << locator_class(locator))
    return FAIL(COORD_INVALID, "it named a block that cannot be");
  TRY(make_block(arena, locator, size, &block));
  block->counted = true;
  *blob = &block->blob;
  return COORD_OK;
}
