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
#include <unistd.h>

/* A killed importer's link can close a moment before its files do. */
enum { CLOSING_TRIES = 5000, CLOSING_PAUSE_US = 1000 };

struct region {
  struct list node;
  enum region_kind kind;
  int device;
  char *address, *bytes;
  uint64_t size;
  int file;     /* an importer holds a shared lock on it */
  int exporter; /* a pidfd */
  bool enabled;
};

struct name {
  pid_t process;
  int file;
  ino_t inode;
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
  memcpy(handle, &(struct name){getpid(), file, status.st_ino}, sizeof(struct name));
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
  if (fstat(file, &status) != 0 || status.st_ino != name.inode)
    violation("a handle was opened after its exporter had freed it");
  if (flock(file, LOCK_SH) != 0 || (exporter && (*exporter = pidfd_open(name.process, 0)) < 0)) {
    close(file);
    return -1;
  }
  *size = (uint64_t)status.st_size;
  return file;
}

static bool counted(enum region_kind kind) {
  return kind == REGION_POOLED || kind == REGION_SHARED;
}

coord_status region_new(enum region_kind kind, int device, uint64_t size, struct handle *handle,
                        void **data) {
  struct region made = {{0}, kind, device, .size = size, -1, -1, kind != REGION_POOLED};
  if (counted(kind) && (size > memory_capacity || memory_used > memory_capacity - size))
    return refusal(COORD_LIMIT, "out of memory");
  if (kind == REGION_SHARED)
    made.file = exported_file(size, handle);
  if (kind == REGION_OPENED && (made.file = imported_file(handle, &made.size, &made.exporter)) < 0)
    return refusal(COORD_IO, "the handle is this process's own, or its exporter has gone");
  made.bytes = map(made.size, PROT_READ | PROT_WRITE, made.file);
  made.address = *data = kind == REGION_PINNED ? made.bytes : map(made.size, PROT_NONE, -1);
  if (kind != REGION_OPENED)
    memset(made.bytes, RUBBISH, size);
  memory_used += counted(kind) ? size : 0;
  struct region *region = malloc(sizeof *region);
  if (!region)
    violation("the host is out of memory");
  *region = made;
  list_insert_after(&regions, &region->node);
  return COORD_OK;
}

static struct region *find(const void *data) {
  LIST_EACH (struct region, region, &regions, node)
    if ((uintptr_t)data - (uintptr_t)region->address < region->size)
      return region;
  return NULL;
}

void region_enable(void *data) {
  find(data)->enabled = true;
}

void region_promise(void *data) {
  const struct region *region = find(data);
  memory_used -= region ? region->size : 0;
}

void region_free(enum region_kind kind, int device, void *data) {
  struct region *region = find(data);
  if (!region || region->address != data || region->kind != kind || region->device != device)
    violation("memory was freed that was not allocated in that way");
  if (streams_use(region->address, region->size))
    violation("memory was freed or closed while work on it was queued");
  for (int tries = 0; kind == REGION_SHARED && flock(region->file, LOCK_EX | LOCK_NB) != 0;
       tries++) {
    if (tries == CLOSING_TRIES)
      violation("exported memory was freed while another process had it open");
    usleep(CLOSING_PAUSE_US);
  }
  memory_used -= kind == REGION_SHARED ? region->size : 0;
  munmap(region->address, region->size);
  munmap(region->bytes, region->size);
  if (region->file >= 0)
    close(region->file);
  if (region->exporter >= 0)
    close(region->exporter);
  list_remove(&region->node);
  free(region);
}

int region_device(const void *data) {
  const struct region *region = find(data);
  return region && region->kind != REGION_PINNED ? region->device : -1;
}

void *region_reach(int device, const void *data, uint64_t size, bool copying) {
  const struct region *region = find(data);
  if (!region || !region->enabled)
    violation("work names memory that is not allocated, or host memory that is not pinned");
  uint64_t offset = (uint64_t)((const char *)data - region->address);
  if (size > region->size - offset)
    violation("work goes past the end of its memory");
  if (region->device != device || (region->kind == REGION_PINNED && !copying))
    violation("work names memory of another device");
  if (region->exporter >= 0 && poll(&(struct pollfd){region->exporter, POLLIN, 0}, 1, 0) > 0)
    memset(region->bytes, RUBBISH, region->size);
  return region->bytes + offset;
}
