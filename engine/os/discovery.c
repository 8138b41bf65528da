#include "os/discovery.h"

#include "os/os.h"

#include <errno.h>
#include <fcntl.h>
#include <jansson.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

enum { FORMAT = 1 };
#define LONGEST_PAUSE (50 * MILLISECOND)

static bool copy_text(char *to, size_t size, const char *text) {
  return (size_t)snprintf(to, size, "%s", text) < size;
}

static coord_status read_file(int file, const char *run_dir, struct discovered_run *found) {
  const char *address = NULL;
  const char *token_file = "";
  int format = 0;
  coord_status status = COORD_OK;
  json_t *live = json_loadfd(file, 0, NULL);
  if (json_unpack(live, "{s:i}", "format", &format) == 0 && format > FORMAT)
    status = FAIL(COORD_INVALID,
                  "%s/live.json has format %d, from a newer release; this one reads format %d",
                  run_dir, format, FORMAT);
  else if (json_unpack(live, "{s:s, s?s}", "address", &address, "token_file", &token_file) != 0 ||
           !copy_text(found->address, sizeof found->address, address) ||
           !copy_text(found->token_file, sizeof found->token_file, token_file))
    status = FAIL(COORD_INVALID, "%s/live.json is damaged, or was not written by coord", run_dir);
  json_decref(live);
  return status;
}

static coord_status await_file(int folder, const char *run_dir, double timeout, int *file) {
  int64_t deadline = deadline_after(os_now(), timeout);
  for (int64_t pause = MILLISECOND / 2;; pause += pause < LONGEST_PAUSE ? pause / 4 : 0) {
    if ((*file = openat(folder, "live.json", O_RDONLY | O_CLOEXEC)) >= 0)
      return COORD_OK;
    if (errno != ENOENT)
      return os_fail(errno, "%s/live.json could not be read", run_dir);
    if (faccessat(folder, "result.json", F_OK, 0) == 0)
      return FAIL(COORD_NOT_FOUND, "the run in %s has ended", run_dir);
    if (os_now() >= deadline)
      return FAIL(COORD_TIMEOUT, "no run has started in %s within %g s", run_dir, timeout);
    nanosleep(&(struct timespec){.tv_nsec = pause}, NULL);
  }
}

coord_status discover_run(const char *run_dir, double timeout, struct discovered_run *found) {
  int file = -1;
  int folder = open(run_dir, O_PATH | O_DIRECTORY | O_CLOEXEC);
  if (folder < 0)
    return errno == ENOENT || errno == ENOTDIR
               ? FAIL(COORD_NOT_FOUND, "there is no run directory %s", run_dir)
               : os_fail(errno, "the run directory %s could not be read", run_dir);
  coord_status status = await_file(folder, run_dir, timeout, &file);
  if (status == COORD_OK)
    status = read_file(file, run_dir, found);
  descriptor_close(file);
  close(folder);
  return status;
}
