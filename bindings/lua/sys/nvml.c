/* `sys.gpu_memory`: what each process holds on this host's GPUs. NVIDIA's management library comes
 * with the driver, so it is loaded at run time, and the little that is used of it is declared here.
 */
#include "sys.h"

#include <dlfcn.h>
#include <limits.h>
#include <string.h>

enum { NVML_SUCCESS = 0, MOST_PROCESSES = 4096 };

struct nvml_process {
  unsigned pid;
  unsigned long long bytes; /* ULLONG_MAX where the driver does not know */
  unsigned gpu_instance, compute_instance;
};

struct nvml {
  bool ready;
  int (*begin)(void);
  int (*count_devices)(unsigned *count);
  int (*device_at)(unsigned index, void **device);
  int (*list_processes)(void *device, unsigned *count, struct nvml_process *processes);
};

static bool find(void *library, const char *name, void *function) {
  void *symbol = dlsym(library, name);
  memcpy(function, (const void *)&symbol, sizeof symbol);
  return symbol != NULL;
}

/* It is tried once, and stays loaded. */
static const struct nvml *load(lua_State *L) {
  if (lua_getfield(L, LUA_REGISTRYINDEX, "coord.nvml") == LUA_TUSERDATA)
    return lua_touserdata(L, -1);
  struct nvml *nvml = lua_newuserdatauv(L, sizeof *nvml, 0);
  void *library = dlopen("libnvidia-ml.so.1", RTLD_NOW | RTLD_LOCAL);
  nvml->ready =
      library && find(library, "nvmlInit_v2", (void *)&nvml->begin) &&
      find(library, "nvmlDeviceGetCount_v2", (void *)&nvml->count_devices) &&
      find(library, "nvmlDeviceGetHandleByIndex_v2", (void *)&nvml->device_at) &&
      find(library, "nvmlDeviceGetComputeRunningProcesses_v2", (void *)&nvml->list_processes) &&
      nvml->begin() == NVML_SUCCESS;
  lua_setfield(L, LUA_REGISTRYINDEX, "coord.nvml");
  return nvml;
}

static int gpu_memory(lua_State *L) {
  const struct nvml *nvml = load(L);
  unsigned devices = 0;
  if (!nvml->ready || nvml->count_devices(&devices) != NVML_SUCCESS || !devices)
    return 0;
  struct nvml_process *processes = lua_newuserdatauv(L, MOST_PROCESSES * sizeof *processes, 0);
  lua_newtable(L);
  for (unsigned index = 0; index < devices; index++) {
    void *device = NULL;
    unsigned count = MOST_PROCESSES;
    if (nvml->device_at(index, &device) != NVML_SUCCESS ||
        nvml->list_processes(device, &count, processes) != NVML_SUCCESS)
      continue;
    for (unsigned i = 0; i < count; i++, lua_pop(L, 1)) {
      lua_rawgeti(L, -1, processes[i].pid);
      lua_Integer bytes = processes[i].bytes == ULLONG_MAX ? 0 : (lua_Integer)processes[i].bytes;
      lua_pushinteger(L, lua_tointeger(L, -1) + bytes);
      lua_rawseti(L, -3, processes[i].pid);
    }
  }
  return 1;
}

const luaL_Reg sys_gpu_functions[] = {{"gpu_memory", gpu_memory}, {NULL, NULL}};
