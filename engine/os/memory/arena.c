#include "os/memory/arena.h"

#include "os/memory/refcounts.h"
#include "os/os.h"
#include "tensor/device.h"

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

enum { PAGE = 1 << CLASS_LEAST, IDLE_WINDOWS = 32, GENERATIONS = 509 };

/* How much memory that no block uses a process keeps pinned. */
#define IDLE_PINNED_BYTES (UINT64_C(1) << 30)

_Static_assert(2 * WORTH_PINNING >= 1 << WINDOW_CLASS, "a pinned block has a window to itself");

/* The first page of the pool. */
struct header {
  _Atomic uint64_t end; /* of the windows that have been taken */

  /* One is raised before pages are freed. A GPU goes on using the pages that it pinned, so those
   * are the window's own only while its generation is the same. */
  _Atomic uint64_t generations[GENERATIONS];
};

_Static_assert(sizeof(struct header) <= PAGE, "the header is one page");

struct mapping {
  struct entry entry;
  struct list in_idle;
  uint64_t window;
  char *base;
  size_t blocks;
  coord_device *pinner; /* NULL unless it is pinned */
  uint64_t pinned, generation;
};

struct spare {
  struct list in_class, in_warm;
  uint64_t locator, warm;
};

struct block {
  struct blob blob;
  struct pool *pool;
  struct mapping *mapping;
  uint64_t locator;
  uint64_t warm; /* for one made here: the bytes of it that have pages */
  bool in_ledger, unpinnable;
};

struct pool {
  pthread_mutex_t lock; /* a block may be dropped by any thread */
  size_t references;
  pid_t process; /* a forked child gives nothing back: the references are its parent's */
  int memory, to_ledger;
  struct ledger *ledger;
  struct header *header;
  struct table mappings;
  struct list idle;
  size_t idle_count;
  uint64_t fresh[CLASS_MOST + 1];     /* the next block of this process's window, or 0 */
  struct list spares[CLASS_MOST + 1]; /* warm ones first */
  struct list warm;                   /* oldest first */
  uint64_t warm_bytes;
};

/* Growing a file past this limit would raise a signal. */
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

static _Atomic uint64_t *generation_at(const struct pool *pool, uint64_t offset) {
  return &pool->header->generations[(offset >> WINDOW_CLASS) % GENERATIONS];
}

void pool_free_range(struct pool *pool, uint64_t offset, uint64_t size) {
  ++*generation_at(pool, offset);
  (void)fallocate(pool->memory, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, (off_t)offset,
                  (off_t)size);
}

coord_status pool_adopt(int memory, int to_ledger, struct pool **made) {
  struct pool *pool = calloc(1, sizeof *pool);
  void *header =
      pool ? mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED, memory, 0) : MAP_FAILED;
  if (header == MAP_FAILED) {
    int error = errno;
    os_unwatch(NULL, memory);
    os_unwatch(NULL, to_ledger);
    free(pool);
    return os_fail(error, "the host's shared memory could not be mapped");
  }
  pthread_mutex_init(&pool->lock, NULL);
  pool->references = 1;
  pool->process = getpid();
  pool->memory = memory;
  pool->to_ledger = to_ledger;
  pool->header = header;
  *made = pool;
  return COORD_OK;
}

void pool_keep_ledger(struct pool *pool, struct ledger *ledger) {
  pool->ledger = ledger;
}

static void unpin(struct pool *pool, struct mapping *mapping) {
  if (mapping->pinner && pool->process == getpid())
    mapping->pinner->plugin->unregister_host(mapping->pinner->index, mapping->base);
  mapping->pinner = NULL;
}

static bool pin_is_stale(const struct pool *pool, const struct mapping *mapping) {
  return mapping->generation != *generation_at(pool, mapping->window);
}

/* Of the idle windows, those used last stay pinned. */
static void unpin_idle(struct pool *pool) {
  uint64_t kept = 0;
  for (struct list *at = pool->idle.prev; at != &pool->idle; at = at->prev) {
    struct mapping *mapping = CONTAINER(at, struct mapping, in_idle);
    if (pin_is_stale(pool, mapping) || kept + mapping->pinned > IDLE_PINNED_BYTES)
      unpin(pool, mapping);
    kept += mapping->pinner ? mapping->pinned : 0;
  }
}

static void unmap(struct pool *pool, struct mapping *mapping) {
  unpin(pool, mapping);
  munmap(mapping->base, window_size(locator_class(mapping->window)));
  table_remove(&pool->mappings, &mapping->entry);
  free(mapping);
}

void pool_drop(struct pool *pool) {
  if (!pool)
    return;
  pthread_mutex_lock(&pool->lock);
  bool last = --pool->references == 0;
  pthread_mutex_unlock(&pool->lock);
  if (!last)
    return;
  TABLE_EACH (struct mapping, mapping, &pool->mappings, entry)
    unmap(pool, mapping);
  for (unsigned class = CLASS_LEAST; class <= CLASS_MOST; class ++)
    for (struct spare *spare; (spare = LIST_POP(&pool->spares[class], struct spare, in_class));)
      free(spare);
  munmap(pool->header, PAGE);
  os_unwatch(NULL, pool->memory);
  os_unwatch(NULL, pool->to_ledger);
  pthread_mutex_destroy(&pool->lock);
  free(pool);
}

/* It is in the kernel's hands when this returns, so a kill cannot lose it. Never under the lock. */
static coord_status tell_ledger(struct pool *pool, struct ledger_note note) {
  if (pool->ledger)
    return ledger_take_own(pool->ledger, &note);
  while (pool->to_ledger >= 0 && send(pool->to_ledger, &note, sizeof note, MSG_NOSIGNAL) < 0) {
    if (errno == EPIPE || errno == ECONNRESET)
      break; /* with no agent, no block is ever used again */
    if (errno != EINTR)
      return os_fail(errno, "the agent could not be told of a block");
  }
  return COORD_OK;
}

static coord_status map_window(struct pool *pool, uint64_t window, struct mapping **made) {
  struct stat file;
  uint64_t size = window_size(locator_class(window));
  if (fstat(pool->memory, &file) != 0 || locator_offset(window) + size > (uint64_t)file.st_size)
    return FAIL(COORD_INVALID, "it named a block that is not in the pool");
  struct mapping *mapping = calloc(1, sizeof *mapping);
  if (!mapping)
    return FAIL_MEMORY();
  mapping->window = window;
  mapping->base = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, pool->memory,
                       (off_t)locator_offset(window));
  int error = errno;
  if (mapping->base == MAP_FAILED ||
      table_add(&pool->mappings, &mapping->entry, &mapping->window, sizeof window) != COORD_OK) {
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

static void keep_spare(struct pool *pool, uint64_t locator, uint64_t warm) {
  struct list *class = &pool->spares[locator_class(locator)];
  struct spare *spare = calloc(1, sizeof *spare);
  if (!spare) {
    pool_free_range(pool, locator_offset(locator), warm);
    return;
  }
  *spare = (struct spare){.locator = locator, .warm = warm};
  list_insert_after(warm || !class->prev ? class : class->prev, &spare->in_class);
  if (warm)
    list_append(&pool->warm, &spare->in_warm);
  pool->warm_bytes += warm;
  while (pool->warm_bytes > WARM_BYTES && (spare = LIST_POP(&pool->warm, struct spare, in_warm))) {
    pool_free_range(pool, locator_offset(spare->locator), spare->warm);
    pool->warm_bytes -= spare->warm;
    spare->warm = 0;
    list_remove(&spare->in_class);
    list_append(&pool->spares[locator_class(spare->locator)], &spare->in_class);
  }
}

void pool_take_back(struct pool *pool, uint64_t locator, uint64_t warm) {
  pthread_mutex_lock(&pool->lock);
  keep_spare(pool, locator, warm);
  pthread_mutex_unlock(&pool->lock);
}

static void destroy_block(struct blob *blob) {
  struct block *block = (struct block *)blob;
  struct pool *pool = block->pool;
  if (pool->process != getpid())
    return;
  pthread_mutex_lock(&pool->lock);
  if (!block->in_ledger)
    keep_spare(pool, block->locator, block->warm);
  if (--block->mapping->blocks == 0) {
    list_append(&pool->idle, &block->mapping->in_idle);
    if (block->mapping->pinner)
      unpin_idle(pool);
    if (++pool->idle_count > IDLE_WINDOWS) {
      pool->idle_count--;
      unmap(pool, LIST_POP(&pool->idle, struct mapping, in_idle));
    }
  }
  pthread_mutex_unlock(&pool->lock);
  if (block->in_ledger) /* last, so that its window is idle before its pages can be freed */
    (void)tell_ledger(pool, (struct ledger_note){NOTE_RELEASE, block->locator, 0, 0});
  free(block);
  pool_drop(pool);
}

static coord_status make_block(struct pool *pool, uint64_t locator, uint64_t size,
                               struct block **made) {
  uint64_t window = locator_window(locator);
  struct block *block = malloc(sizeof *block);
  if (!block)
    return FAIL_MEMORY();
  pthread_mutex_lock(&pool->lock);
  struct mapping *mapping =
      TABLE_FIND(&pool->mappings, &window, sizeof window, struct mapping, entry);
  coord_status status = mapping ? COORD_OK : map_window(pool, window, &mapping);
  if (status == COORD_OK) {
    pool->idle_count -= list_linked(&mapping->in_idle);
    list_remove(&mapping->in_idle);
    if (!mapping->blocks++ && mapping->pinner &&
        (mapping->pinned < size || pin_is_stale(pool, mapping)))
      unpin(pool, mapping);
    pool->references++;
    *block = (struct block){{1, mapping->base + (locator - window), size, destroy_block},
                            pool,
                            mapping,
                            .locator = locator};
    *made = block;
  }
  pthread_mutex_unlock(&pool->lock);
  if (status != COORD_OK)
    free(block);
  return status;
}

static coord_status take_window(struct pool *pool, unsigned class) {
  uint64_t size = window_size(class);
  uint64_t end = atomic_load(&pool->header->end);
  uint64_t start = 0;
  do {
    start = round_up(end + !end, size);
  } while (!atomic_compare_exchange_weak(&pool->header->end, &end, start + size));
  if (!locator_valid(start | class))
    return FAIL(COORD_LIMIT, "the host's shared memory has no addresses left");
  TRY(grow(pool->memory, start + size));
  TRY(tell_ledger(pool, (struct ledger_note){NOTE_WINDOW, start | class, 0, 0}));
  pool->fresh[class] = start | class;
  return COORD_OK;
}

static coord_status find_space(struct pool *pool, unsigned class, uint64_t *locator,
                               uint64_t *warm) {
  struct ledger_note note;
  while (pool->to_ledger >= 0 &&
         recv(pool->to_ledger, &note, sizeof note, MSG_DONTWAIT) == sizeof note)
    if (locator_valid(note.locator))
      pool_take_back(pool, note.locator, note.bytes);
  pthread_mutex_lock(&pool->lock);
  struct spare *spare = LIST_POP(&pool->spares[class], struct spare, in_class);
  if (spare) {
    list_remove(&spare->in_warm);
    pool->warm_bytes -= *warm = spare->warm;
    *locator = spare->locator;
  }
  pthread_mutex_unlock(&pool->lock);
  if (spare) {
    free(spare);
    return COORD_OK;
  }
  if (!pool->fresh[class])
    TRY(take_window(pool, class));
  *locator = pool->fresh[class];
  uint64_t next = *locator + (UINT64_C(1) << class);
  pool->fresh[class] = locator_window(next) == locator_window(*locator) ? next : 0;
  return COORD_OK;
}

/* Getting the pages first makes a lack of memory an error, where a write would raise SIGBUS. */
static coord_status populate(struct pool *pool, struct block *block) {
  uint64_t needed = round_up(block->blob.size, PAGE);
  uint64_t had = block->warm;
  if (needed <= had)
    return COORD_OK;
  block->warm = needed;
  if (madvise(block->blob.data + had, needed - had, MADV_POPULATE_WRITE) == 0 ||
      (errno == EINVAL &&
       fallocate(pool->memory, 0, (off_t)locator_offset(block->locator), (off_t)needed) == 0))
    return COORD_OK;
  pool_free_range(pool, locator_offset(block->locator), needed);
  block->warm = 0;
  return FAIL(COORD_LIMIT, "out of shared memory for %" PRIu64 " bytes", block->blob.size);
}

coord_status pool_allocate(struct pool *pool, uint64_t size, struct blob **blob) {
  struct sysinfo system;
  struct block *block = NULL;
  uint64_t locator = 0;
  uint64_t warm = 0;
  unsigned class = CLASS_LEAST;
  if (size > WARM_BYTES && sysinfo(&system) == 0 && size / system.mem_unit > system.totalram)
    return FAIL(COORD_LIMIT, "a value of %" PRIu64 " bytes is larger than this host's memory",
                size);
  while (UINT64_C(1) << class < size)
    class ++;
  TRY(find_space(pool, class, &locator, &warm));
  coord_status status = make_block(pool, locator, size, &block);
  if (status != COORD_OK) {
    pool_take_back(pool, locator, warm);
    return status;
  }
  block->warm = warm;
  status = populate(pool, block);
  if (status == COORD_OK)
    *blob = &block->blob;
  else
    blob_drop(&block->blob);
  return status;
}

bool pool_pin(coord_device *device, struct blob *blob) {
  struct block *block = (struct block *)blob;
  if (blob->destroy != destroy_block || device->forked)
    return false;
  struct mapping *mapping = block->mapping;
  pthread_mutex_lock(&block->pool->lock);
  if (!mapping->pinner && !block->unpinnable) {
    mapping->pinned = round_up(blob->size, PAGE);
    mapping->generation = *generation_at(block->pool, mapping->window);
    block->unpinnable =
        device->plugin->register_host(device->index, mapping->base, mapping->pinned) != COORD_OK;
    mapping->pinner = block->unpinnable ? NULL : device;
  }
  bool pinned = mapping->pinner != NULL;
  pthread_mutex_unlock(&block->pool->lock);
  return pinned;
}

uint64_t pool_locator(const struct pool *pool, const struct blob *blob) {
  const struct block *block = (const struct block *)blob;
  return blob && blob->destroy == destroy_block && block->pool == pool ? block->locator : 0;
}

coord_status pool_grant(struct blob *blob, uint64_t holder) {
  struct block *block = (struct block *)blob;
  TRY(tell_ledger(block->pool,
                  (struct ledger_note){block->in_ledger ? NOTE_GRANT : NOTE_FIRST_GRANT,
                                       block->locator, holder, block->warm}));
  block->in_ledger = true;
  return COORD_OK;
}

coord_status pool_receive(struct pool *pool, uint64_t locator, uint64_t size, struct blob **blob) {
  struct block *block = NULL;
  if (!pool || !locator_valid(locator) || size > UINT64_C(1) << locator_class(locator))
    return FAIL(COORD_INVALID, "it named a block that cannot be");
  TRY(make_block(pool, locator, size, &block));
  block->in_ledger = true;
  *blob = &block->blob;
  return COORD_OK;
}
