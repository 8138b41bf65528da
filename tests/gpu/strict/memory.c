/* A device address is a mapping that cannot be touched; the bytes are elsewhere. */
#include "strict.h"

#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/pidfd.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

/* A killed importer's link can close a moment before its files do. */
enum { CLOSING_TRIES = 5000, CLOSING_PAUSE_US = 1000, PAGE = 4096 };

struct region {
  struct list node;
  enum region_kind kind;
  int device;
  char *address, *bytes;
  uint64_t size;
  int file;     /* an importer holds a shared lock on it */
  int exporter; /* a pidfd */
  int pages[2]; /* a pipe that holds the first page that was registered */
  uint64_t id;
  struct handle handle;
};

struct name {
  pid_t process;
  int file;
  ino_t inode;
  bool foreign;
};

uint64_t memory_capacity = UINT64_C(4) << 30;
uint64_t memory_used;
static struct list regions;

static void *map(uint64_t size, int protection, int file) {
  int flags = file < 0 ? MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE : MAP_SHARED;
  void *memory = mmap(NULL, size, protection, flags, file, 0);
  if (memory == MAP_FAILED)
    violation("the host has no memory to stand in for the device's");
  return memory;
}

int exported_file(uint64_t size, struct handle *handle) {
  struct stat status;
  int file = memfd_create("strict-device", MFD_CLOEXEC);
  if (file < 0 || ftruncate(file, (off_t)size) != 0 || fstat(file, &status) != 0)
    violation("the host has no file to stand in for exported memory");
  *handle = (struct handle){{0}};
  memcpy(handle, &(struct name){getpid(), file, status.st_ino, false}, sizeof(struct name));
  return file;
}

int imported_file(const struct handle *handle, uint64_t *size, int *exporter) {
  struct name name;
  struct stat status;
  char path[64];
  memcpy(&name, handle, sizeof name);
  (void)snprintf(path, sizeof path, "/proc/%d/fd/%d", name.process, name.file);
  int file = name.process == getpid() ? -1 : open(path, O_RDWR | O_CLOEXEC);
  if (file < 0)
    return -1;
  bool freed = fstat(file, &status) != 0 || status.st_ino != name.inode;
  if (freed && !name.foreign)
    violation("a handle was opened after its exporter had freed it");
  if (freed || flock(file, LOCK_SH) != 0 ||
      (exporter && (*exporter = pidfd_open(name.process, 0)) < 0)) {
    close(file);
    return -1;
  }
  *size = (uint64_t)status.st_size;
  return file;
}

static bool on_device(enum region_kind kind) {
  return kind <= REGION_UNEXPORTABLE;
}

static struct region *add(enum region_kind kind, int device, uint64_t size) {
  static uint64_t serial;
  struct region *region = malloc(sizeof *region);
  if (!region)
    violation("the host is out of memory");
  *region = (struct region){{0}, kind, device, .size = size, -1, -1, {-1, -1}, ++serial};
  list_insert_after(&regions, &region->node);
  return region;
}

coord_status region_new(enum region_kind kind, int device, uint64_t size, void **data) {
  if (on_device(kind) && (size > memory_capacity || memory_used > memory_capacity - size))
    return refusal(COORD_LIMIT, "out of memory");
  struct region *region = add(kind, device, size);
  if (kind <= REGION_FOREIGN && size > SMALL_TENSOR)
    region->file = exported_file(size, &region->handle);
  region->handle.bytes[offsetof(struct name, foreign)] = (char)(kind == REGION_FOREIGN);
  region->bytes = memset(map(size, PROT_READ | PROT_WRITE, region->file), RUBBISH, size);
  region->address = *data = kind == REGION_PINNED ? region->bytes : map(size, PROT_NONE, -1);
  memory_used += on_device(kind) ? size : 0;
  return COORD_OK;
}

coord_status region_open(int device, const struct handle *handle, void **data) {
  uint64_t size = 0;
  int exporter = -1;
  int file = imported_file(handle, &size, &exporter);
  if (file < 0)
    return refusal(COORD_IO, "the handle is this process's own, or its exporter has gone");
  struct region *region = add(REGION_OPENED, device, size);
  region->file = file;
  region->exporter = exporter;
  region->bytes = map(size, PROT_READ | PROT_WRITE, file);
  region->address = *data = map(size, PROT_NONE, -1);
  return COORD_OK;
}

static struct region *find(const void *data) {
  LIST_EACH (struct region, region, &regions, node)
    if ((uintptr_t)data - (uintptr_t)region->address < region->size)
      return region;
  return NULL;
}

coord_status region_register(void *data, uint64_t size) {
  if (find(data))
    violation("host memory was registered twice, or unmapped while it was registered");
  struct region *region = add(REGION_REGISTERED, -1, size);
  region->address = region->bytes = data;
  if (pipe2(region->pages, O_CLOEXEC) != 0 ||
      vmsplice(region->pages[1], &(struct iovec){data, PAGE}, 1, 0) != PAGE)
    violation("the host cannot hold a page");
  return COORD_OK;
}

void region_check_pages(const void *data) {
  const struct region *region = find(data);
  char held[PAGE];
  int copy[2];
  if (region->kind != REGION_REGISTERED)
    return;
  if (pipe2(copy, O_CLOEXEC) != 0 || tee(region->pages[0], copy[1], PAGE, 0) != PAGE ||
      read(copy[0], held, PAGE) != PAGE)
    violation("the host cannot read a page that it holds");
  close(copy[0]);
  close(copy[1]);
  if (memcmp(held, region->bytes, PAGE) != 0)
    violation("host memory has other pages than it had when it was registered");
}

static void await_importers(const struct region *region) {
  for (int tries = 0; flock(region->file, LOCK_EX | LOCK_NB) != 0; tries++) {
    if (tries == CLOSING_TRIES)
      violation("exported memory was freed while another process had it open");
    usleep(CLOSING_PAUSE_US);
  }
}

void region_free(enum region_kind kind, int device, void *data) {
  struct region *region = find(data);
  if (!region || region->address != data || region->kind != kind || region->device != device)
    violation("memory was freed that was not allocated in that way");
  if (on_device(kind))
    streams_await_unused(region->address, region->size);
  if (streams_use(region->address, region->size))
    violation("memory was closed or unregistered while work on it was queued");
  if (kind == REGION_OWN && region->file >= 0)
    await_importers(region);
  memory_used -= on_device(kind) ? region->size : 0;
  if (kind != REGION_REGISTERED) {
    munmap(region->address, region->size);
    munmap(region->bytes, region->size);
  }
  const int descriptors[] = {region->file, region->exporter, region->pages[0], region->pages[1]};
  for (size_t i = 0; i < COUNT_OF(descriptors); i++)
    if (descriptors[i] >= 0)
      close(descriptors[i]);
  list_remove(&region->node);
  free(region);
}

coord_status region_locate(const void *data, struct extent *extent) {
  const struct region *region = find(data);
  if (!region || region->kind > REGION_FOREIGN)
    return refusal(COORD_IO, "the memory has no IPC handle");
  *extent = (struct extent){region->address, region->size, region->id};
  return COORD_OK;
}

void region_export(const void *base, struct handle *handle) {
  const struct region *region = find(base);
  if (!region || region->address != base || region->kind > REGION_FOREIGN || region->file < 0)
    violation("memory was exported that is not a whole allocation with pages of its own");
  *handle = region->handle;
}

int region_device(const void *data) {
  const struct region *region = find(data);
  return region && region->kind < REGION_PINNED ? region->device : -1;
}

void *region_reach(int device, const void *data, uint64_t size) {
  const struct region *region = find(data);
  if (!region)
    violation("work names memory that is not allocated, or host memory that is not pinned");
  uint64_t offset = (uint64_t)((const char *)data - region->address);
  if (size > region->size - offset)
    violation("work goes past the end of its memory");
  if (region->device != device && region->kind != REGION_REGISTERED)
    violation("work names memory of another device");
  if (region->exporter >= 0 && poll(&(struct pollfd){region->exporter, POLLIN, 0}, 1, 0) > 0)
    memset(region->bytes, RUBBISH, region->size);
  return region->bytes + offset;
}
