/* Finding a live run by its directory, in which its coordinator has left `live.json`. */
#ifndef OS_DISCOVERY_H
#define OS_DISCOVERY_H

#include <coord/status.h>

#include <limits.h>

struct discovered_run {
  char address[320];
  char token_file[PATH_MAX];
};

/* Waits up to `timeout` seconds for a run that is still starting. Fails with NOT_FOUND if there is
 * no such directory or its run has ended, with TIMEOUT, or with INVALID for a file it cannot read.
 */
coord_status discover_run(const char *run_dir, double timeout, struct discovered_run *found);

#endif
