/* Simulated files of durable keys. They last as long as the simulation. A save is on disk only once
 * it has been synced, and the saves that queue up share a sync. */
#include "core/primitives/store/store.h"
#include "sim/sim.h"

#include <stdlib.h>

#define SYNC_TIME (2 * MILLISECOND)

/* The message has the key as its name, and its value unless it is to be removed. */
struct record {
  struct entry entry;
  struct list in_unsynced;
  struct message message;
  bool removes;
};

struct sim_disk {
  struct entry entry;
  struct table records;
  struct list unsynced;
  struct timer sync; /* one of its node's timers */
  struct sim_node *mounted;
  char path[];
};

static void free_record(struct record *record) {
  message_drop(&record->message);
  free(record);
}

static coord_status find_disk(coord_sim *sim, const char *path, struct sim_disk **found) {
  size_t size = strlen(path);
  if ((*found = TABLE_FIND(&sim->disks, path, size, struct sim_disk, entry)))
    return COORD_OK;
  struct sim_disk *disk = calloc(1, sizeof *disk + size + 1);
  if (!disk)
    return FAIL_MEMORY();
  memcpy(disk->path, path, size + 1);
  if (table_add(&sim->disks, &disk->entry, disk->path, size) != COORD_OK) {
    free(disk);
    return COORD_LIMIT;
  }
  *found = disk;
  return COORD_OK;
}

coord_status sim_open_storage(struct driver *driver, const char *path) {
  struct sim_node *self = sim_node_of(driver);
  struct sim_disk *disk = NULL;
  TRY(find_disk(self->sim, path, &disk));
  if (self->disk || disk->mounted)
    return FAIL(COORD_EXISTS, "the durable keys are open already");
  self->disk = disk;
  disk->mounted = self;
  TABLE_EACH (struct record, record, &disk->records, entry)
    TRY(store_load(self->node->hub, record->message.name, record->message.name_size,
                   &record->message.value[0]));
  return COORD_OK;
}

static void sync_all(struct timer *timer) {
  struct sim_disk *disk = CONTAINER(timer, struct sim_disk, sync);
  struct list records;
  list_take(&records, &disk->unsynced);
  for (struct record *record; (record = LIST_POP(&records, struct record, in_unsynced));) {
    const char *key = record->message.name;
    size_t size = record->message.name_size;
    struct record *old = TABLE_FIND(&disk->records, key, size, struct record, entry);
    bool failed =
        !record->removes && table_add(&disk->records, &record->entry, key, size) != COORD_OK;
    if (old && !failed) {
      table_remove(&disk->records, &old->entry);
      free_record(old);
    }
    store_saved(disk->mounted->node->hub, key, size, failed ? "out of memory" : NULL);
    if (failed || record->removes)
      free_record(record);
  }
}

coord_status sim_save(struct driver *driver, const char *key, size_t size,
                      const coord_value *value) {
  struct sim_node *self = sim_node_of(driver);
  struct sim_disk *disk = self->disk;
  struct message message = {.name = key, .name_size = (uint32_t)size};
  if (!disk)
    return FAIL(COORD_INVALID, "durable keys need a run directory, and this run has none");
  if (value)
    message.value[0] = *value;
  struct record *record = calloc(1, sizeof *record);
  if (!record || message_keep(&record->message, &message) != COORD_OK) {
    free(record);
    return FAIL_MEMORY();
  }
  record->removes = !value;
  list_append(&disk->unsynced, &record->in_unsynced);
  if (!timer_running(&disk->sync))
    timer_start(&self->node->timers, &disk->sync, self->sim->now + sim_jitter(self->sim, SYNC_TIME),
                sync_all);
  return COORD_OK;
}

void sim_unmount(struct sim_node *self) {
  struct sim_disk *disk = self->disk;
  if (!disk)
    return;
  timer_stop(&self->node->timers, &disk->sync);
  for (struct record *record; (record = LIST_POP(&disk->unsynced, struct record, in_unsynced));)
    free_record(record);
  disk->mounted = NULL;
}

void sim_disks_free(coord_sim *sim) {
  TABLE_EACH (struct sim_disk, disk, &sim->disks, entry) {
    TABLE_EACH (struct record, record, &disk->records, entry) {
      table_remove(&disk->records, &record->entry);
      free_record(record);
    }
    table_remove(&sim->disks, &disk->entry);
    free(disk);
  }
}
