/* The user's files, as a driver lends them to the core. Each call blocks until it is done. */
#ifndef CORE_WIRE_FILES_H
#define CORE_WIRE_FILES_H

#include <coord/status.h>

struct file;

struct files {
  coord_status (*open)(const char *path, struct file **file, uint64_t *size);

  /* Reads the next `size` bytes, all of them. */
  coord_status (*read)(struct file *file, void *data, uint64_t size);

  /* Begins a file that `path` does not name until it is committed. */
  coord_status (*create)(const char *path, struct file **file);
  coord_status (*write)(struct file *file, const void *data, uint64_t size);

  /* Puts the whole file on disk, and then in the place of whatever had its name. */
  coord_status (*commit)(struct file *file);

  /* Leaves nothing of a file that was created and not committed. */
  void (*close)(struct file *file);
};

#endif
