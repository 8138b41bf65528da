#include "os/storage/files.h"

#include "os/os.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

enum { NAMES_TRIED = 1000, FILE_MODE = 0666 };

/* Where the file system has O_TMPFILE, a new file has no name until it is committed, so a kill
 * leaves nothing behind. */
struct file {
  int descriptor, folder;
  char temporary[64]; /* its name in `folder` until it is committed; "" for none */
  char path[];
};

static void close_file(struct file *file) {
  if (file->temporary[0])
    unlinkat(file->folder, file->temporary, 0);
  descriptor_close(file->descriptor);
  descriptor_close(file->folder);
  free(file);
}

static coord_status new_file(const char *path, struct file **file) {
  size_t size = strlen(path) + 1;
  if (size > PATH_MAX)
    return FAIL(COORD_LIMIT, "a path is shorter than %d bytes", PATH_MAX);
  if (!(*file = calloc(1, sizeof **file + size)))
    return FAIL_MEMORY();
  (*file)->descriptor = (*file)->folder = -1;
  memcpy((*file)->path, path, size);
  return COORD_OK;
}

static coord_status abandon(struct file **file, coord_status status) {
  close_file(*file);
  *file = NULL;
  return status;
}

static coord_status open_file(const char *path, struct file **file, uint64_t *size) {
  struct stat facts;
  TRY(new_file(path, file));
  (*file)->descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if ((*file)->descriptor < 0 && errno == ENOENT)
    return abandon(file, FAIL(COORD_NOT_FOUND, "there is no file %s", path));
  if ((*file)->descriptor < 0 || fstat((*file)->descriptor, &facts) != 0)
    return abandon(file, os_fail(errno, "%s could not be opened", path));
  if (!S_ISREG(facts.st_mode))
    return abandon(file, FAIL(COORD_INVALID, "%s is not a regular file", path));
  *size = (uint64_t)facts.st_size;
  return COORD_OK;
}

static coord_status read_file(struct file *file, void *data, uint64_t size) {
  for (uint64_t done = 0; done < size;) {
    ssize_t got = read(file->descriptor, (char *)data + done, size - done);
    if (got == 0)
      return FAIL(COORD_IO, "%s became shorter while it was read", file->path);
    if (got < 0 && errno != EINTR)
      return os_fail(errno, "%s could not be read", file->path);
    done += got > 0 ? (uint64_t)got : 0;
  }
  return COORD_OK;
}

/* Gives the file a free name in its folder, making the file if it is not open yet. */
static coord_status name_temporary(struct file *file) {
  char own[32];
  (void)snprintf(own, sizeof own, "/proc/self/fd/%d", file->descriptor);
  for (int i = 0; i < NAMES_TRIED; i++) {
    (void)snprintf(file->temporary, sizeof file->temporary, ".coord-%ld-%d.part", (long)getpid(),
                   i);
    if (file->descriptor >= 0
            ? linkat(AT_FDCWD, own, file->folder, file->temporary, AT_SYMLINK_FOLLOW) == 0
            : (file->descriptor = openat(file->folder, file->temporary,
                                         O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, FILE_MODE)) >= 0)
      return COORD_OK;
    if (errno != EEXIST)
      break;
  }
  file->temporary[0] = '\0';
  return os_fail(errno, "%s could not be written", file->path);
}

static coord_status create_file(const char *path, struct file **made) {
  char folder[PATH_MAX];
  struct stat facts;
  if (stat(path, &facts) == 0 && !S_ISREG(facts.st_mode))
    return FAIL(COORD_INVALID, "%s is not a regular file, and will not be replaced", path);
  TRY(new_file(path, made));
  struct file *file = *made;
  (void)snprintf(folder, sizeof folder, "%s", path);
  if ((file->folder = open(dirname(folder), O_RDONLY | O_DIRECTORY | O_CLOEXEC)) < 0)
    return abandon(made, os_fail(errno, "%s could not be written", path));
  file->descriptor = openat(file->folder, ".", O_WRONLY | O_TMPFILE | O_CLOEXEC, FILE_MODE);
  coord_status status = file->descriptor < 0 ? name_temporary(file) : COORD_OK;
  return status == COORD_OK ? status : abandon(made, status);
}

static coord_status write_file(struct file *file, const void *data, uint64_t size) {
  for (uint64_t done = 0; done < size;) {
    ssize_t put = write(file->descriptor, (const char *)data + done, size - done);
    if (put < 0 && errno != EINTR)
      return os_fail(errno, "%s could not be written", file->path);
    done += put > 0 ? (uint64_t)put : 0;
  }
  return COORD_OK;
}

static coord_status commit_file(struct file *file) {
  if (fsync(file->descriptor) != 0)
    return os_fail(errno, "%s could not be written", file->path);
  if (!file->temporary[0])
    TRY(name_temporary(file));
  if (renameat(file->folder, file->temporary, AT_FDCWD, file->path) != 0)
    return os_fail(errno, "%s could not be written", file->path);
  file->temporary[0] = '\0';
  if (fsync(file->folder) != 0 && errno != EINVAL) /* some file systems cannot sync a folder */
    return os_fail(errno, "%s is written, but may not be on disk", file->path);
  return COORD_OK;
}

const struct files os_files = {open_file,  read_file,   create_file,
                               write_file, commit_file, close_file};
