/* A stand-in for NVML with two GPUs. The file that NVML_PROCESSES names has three numbers for each
 * process on one: the GPU, the pid and the bytes. Without that variable there is no driver. */
#include <stdio.h>
#include <stdlib.h>

enum {
  SUCCESS = 0,
  UNINITIALIZED = 1,
  INVALID = 2,
  INSUFFICIENT_SIZE = 7,
  NO_DRIVER = 9,
  GPUS = 2
};

struct process {
  unsigned pid;
  unsigned long long bytes;
  unsigned gpu_instance, compute_instance;
};

static const char *path;
static unsigned numbers[GPUS] = {0, 1};

int nvmlInit_v2(void);
int nvmlDeviceGetCount_v2(unsigned *count);
int nvmlDeviceGetHandleByIndex_v2(unsigned index, unsigned **device);
int nvmlDeviceGetComputeRunningProcesses_v2(const unsigned *device, unsigned *count,
                                            struct process *processes);

int nvmlInit_v2(void) {
  path = getenv("NVML_PROCESSES");
  return path ? SUCCESS : NO_DRIVER;
}

int nvmlDeviceGetCount_v2(unsigned *count) {
  *count = GPUS;
  return path ? SUCCESS : UNINITIALIZED;
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, unsigned **device) {
  if (index >= GPUS)
    return INVALID;
  *device = &numbers[index];
  return SUCCESS;
}

int nvmlDeviceGetComputeRunningProcesses_v2(const unsigned *device, unsigned *count,
                                            struct process *processes) {
  char line[128];
  unsigned room = *count;
  FILE *file = fopen(path, "r");
  for (*count = 0; file && fgets(line, sizeof line, file);) {
    char *at = line;
    if (strtoul(at, &at, 10) != *device || ++*count > room)
      continue;
    processes[*count - 1].pid = (unsigned)strtoul(at, &at, 10);
    processes[*count - 1].bytes = strtoull(at, &at, 10);
  }
  if (file)
    (void)fclose(file);
  return *count > room ? INSUFFICIENT_SIZE : SUCCESS;
}
