/* libcoord_cuda: the device interface on the CUDA runtime, which is linked into it.
 *
 * It works in each device's primary context, so memory and streams of any other user of the runtime
 * in the process, such as PyTorch, are valid here. */
#include "kernels.h"

#include <cuda.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>

_Static_assert(sizeof(cudaIpcMemHandle_t) == HANDLE_BYTES, "a memory handle fits");
_Static_assert(sizeof(cudaIpcEventHandle_t) == HANDLE_BYTES, "an event handle fits");
_Static_assert(sizeof(cudaUUID_t) == UUID_BYTES, "a UUID fits");

/* A pool keeps this much freed memory for its next allocations. */
#define POOL_KEEPS (UINT64_C(1) << 30)
enum { MOST_DEVICES = 64, CONTEXT_CALLS_VERSION = 4000 };

static _Thread_local char message[256];
static CUresult (*get_context)(CUcontext *context);
static CUresult (*set_context)(CUcontext context);
static pthread_mutex_t pools_lock = PTHREAD_MUTEX_INITIALIZER;
static cudaMemPool_t pools[MOST_DEVICES];

static const char *latest_error(void) {
  return message;
}

static coord_status outcome(cudaError_t error) {
  if (error == cudaSuccess)
    return COORD_OK;
  (void)snprintf(message, sizeof message, "%s (%s)", cudaGetErrorString(error),
                 cudaGetErrorName(error));
  (void)cudaGetLastError();
  return error == cudaErrorMemoryAllocation ? COORD_LIMIT : COORD_IO;
}

/* The context that the thread had is put back through the driver: cudaSetDevice would make one on
 * device 0 for a thread that had none. */
struct visit {
  CUcontext before;
  cudaError_t error;
};

static struct visit enter(int device) {
  struct visit visit = {NULL, cudaSuccess};
  (void)get_context(&visit.before);
  visit.error = cudaSetDevice(device);
  return visit;
}

static coord_status leave(struct visit visit, cudaError_t error) {
  coord_status status = outcome(error);
  (void)set_context(visit.before);
  return status;
}

/* Makes a call of the runtime with `device` current, and gives its status. */
#define ON(device, call)                                                                           \
  __extension__({                                                                                  \
    struct visit visit = enter(device);                                                            \
    leave(visit, visit.error == cudaSuccess ? (call) : visit.error);                               \
  })

static cudaError_t find_in_driver(const char *name, void *function) {
  enum cudaDriverEntryPointQueryResult found = cudaDriverEntryPointSymbolNotFound;
  cudaError_t error = cudaGetDriverEntryPointByVersion(
      name, (void **)function, CONTEXT_CALLS_VERSION, cudaEnableDefault, &found);
  return error == cudaSuccess && found != cudaDriverEntryPointSuccess ? cudaErrorSymbolNotFound
                                                                      : error;
}

static coord_status explain_driver(void) {
  int version = 0;
  if (cudaDriverGetVersion(&version) != cudaSuccess || !version)
    (void)snprintf(message, sizeof message,
                   "no NVIDIA driver was found (libcuda.so.1); install one, or in a container "
                   "pass the GPUs through");
  else
    (void)snprintf(
        message, sizeof message,
        "the NVIDIA driver is for CUDA %d.%d, and coord was built with %d.%d; update the "
        "driver, or build with an older toolkit",
        version / 1000, version % 1000 / 10, CUDART_VERSION / 1000, CUDART_VERSION % 1000 / 10);
  return COORD_IO;
}

static coord_status count_devices(int *count) {
  *count = 0;
  cudaError_t error = cudaGetDeviceCount(count);
  if (error == cudaErrorNoDevice)
    return COORD_OK;
  if (error == cudaErrorInsufficientDriver)
    return explain_driver();
  if (error == cudaSuccess)
    error = find_in_driver("cuCtxGetCurrent", (void *)&get_context);
  if (error == cudaSuccess)
    error = find_in_driver("cuCtxSetCurrent", (void *)&set_context);
  *count = *count < MOST_DEVICES ? *count : MOST_DEVICES;
  return outcome(error);
}

static coord_status identify(int device, char uuid[UUID_BYTES]) {
  struct cudaDeviceProp properties;
  coord_status status = outcome(cudaGetDeviceProperties(&properties, device));
  if (status == COORD_OK)
    memcpy(uuid, properties.uuid.bytes, UUID_BYTES);
  return status;
}

static cudaError_t make_pool(int device) {
  struct cudaMemPoolProps properties = {
      .allocType = cudaMemAllocationTypePinned,
      .location = {.type = cudaMemLocationTypeDevice, .id = device}};
  uint64_t keeps = POOL_KEEPS;
  cudaError_t error = cudaMemPoolCreate(&pools[device], &properties);
  if (error != cudaSuccess)
    return error;
  return cudaMemPoolSetAttribute(pools[device], cudaMemPoolAttrReleaseThreshold, &keeps);
}

/* A pool of coord's own leaves the settings of the default one to the program. */
static cudaError_t find_pool(int device, cudaMemPool_t *pool) {
  pthread_mutex_lock(&pools_lock);
  cudaError_t error = pools[device] ? cudaSuccess : make_pool(device);
  *pool = pools[device];
  pthread_mutex_unlock(&pools_lock);
  return error;
}

static cudaError_t trim_and_measure(int device, size_t *bytes) {
  cudaMemPool_t pool = NULL;
  size_t total = 0;
  cudaError_t error = find_pool(device, &pool);
  if (error == cudaSuccess)
    error = cudaMemPoolTrimTo(pool, 0);
  return error == cudaSuccess ? cudaMemGetInfo(bytes, &total) : error;
}

static coord_status free_memory(int device, uint64_t *bytes) {
  size_t found = 0;
  coord_status status = ON(device, trim_and_measure(device, &found));
  *bytes = found;
  return status;
}

static coord_status owns(int device, const void *data, bool *answer) {
  struct cudaPointerAttributes memory = {0};
  coord_status status = ON(device, cudaPointerGetAttributes(&memory, data));
  *answer = memory.type == cudaMemoryTypeManaged ||
            (memory.type == cudaMemoryTypeDevice && memory.device == device);
  return status;
}

static coord_status stream_new(int device, void **stream) {
  return ON(device, cudaStreamCreateWithFlags((cudaStream_t *)stream, cudaStreamNonBlocking));
}

static coord_status stream_wait(int device, void *stream, void *event) {
  return ON(device, cudaStreamWaitEvent(stream, event, cudaEventWaitDefault));
}

static cudaError_t allocate_in_pool(int device, cudaStream_t stream, size_t size, void **data) {
  cudaMemPool_t pool = NULL;
  cudaError_t error = find_pool(device, &pool);
  return error == cudaSuccess ? cudaMallocFromPoolAsync(data, size, pool, stream) : error;
}

static coord_status allocate(int device, void *stream, uint64_t size, void **data) {
  return ON(device, allocate_in_pool(device, stream, size, data));
}

static void release(int device, void *stream, void *data) {
  (void)ON(device, cudaFreeAsync(data, stream));
}

static cudaError_t allocate_exported(size_t size, void **data, struct handle *handle) {
  cudaIpcMemHandle_t exported;
  cudaError_t error = cudaMalloc(data, size);
  if (error != cudaSuccess)
    return error;
  error = cudaIpcGetMemHandle(&exported, *data);
  if (error == cudaSuccess)
    memcpy(handle, &exported, sizeof exported);
  else
    (void)cudaFree(*data);
  return error;
}

static coord_status allocate_shared(int device, uint64_t size, void **data, struct handle *handle) {
  return ON(device, allocate_exported(size, data, handle));
}

static void release_shared(int device, void *data) {
  (void)ON(device, cudaFree(data));
}

static coord_status open_memory(int device, const struct handle *handle, void **data) {
  cudaIpcMemHandle_t exported;
  void *opened = NULL;
  memcpy(&exported, handle, sizeof exported);
  coord_status status =
      ON(device, cudaIpcOpenMemHandle(&opened, exported, cudaIpcMemLazyEnablePeerAccess));
  *data = status == COORD_OK ? opened : NULL;
  return status;
}

static void close_memory(int device, void *data) {
  (void)ON(device, cudaIpcCloseMemHandle(data));
}

static coord_status pin(int device, uint64_t size, void **data) {
  void *pinned = NULL;
  coord_status status = ON(device, cudaHostAlloc(&pinned, size, cudaHostAllocDefault));
  *data = status == COORD_OK ? pinned : NULL;
  return status;
}

static cudaError_t make_event(struct handle *handle, cudaEvent_t *event) {
  cudaIpcEventHandle_t exported;
  cudaError_t error = cudaEventCreateWithFlags(event, cudaEventDisableTiming |
                                                          (handle ? cudaEventInterprocess : 0));
  if (error != cudaSuccess || !handle)
    return error;
  error = cudaIpcGetEventHandle(&exported, *event);
  if (error == cudaSuccess)
    memcpy(handle, &exported, sizeof exported);
  else
    (void)cudaEventDestroy(*event);
  return error;
}

static coord_status event_new(int device, struct handle *handle, void **event) {
  cudaEvent_t made = NULL;
  coord_status status = ON(device, make_event(handle, &made));
  *event = status == COORD_OK ? made : NULL;
  return status;
}

static coord_status open_event(int device, const struct handle *handle, void **event) {
  cudaIpcEventHandle_t exported;
  cudaEvent_t opened = NULL;
  memcpy(&exported, handle, sizeof exported);
  coord_status status = ON(device, cudaIpcOpenEventHandle(&opened, exported));
  *event = status == COORD_OK ? opened : NULL;
  return status;
}

static void event_free(int device, void *event) {
  (void)ON(device, cudaEventDestroy(event));
}

static coord_status event_record(int device, void *stream, void *event) {
  return ON(device, cudaEventRecord(event, stream));
}

static cudaError_t query(cudaEvent_t event, bool *done) {
  cudaError_t error = cudaEventQuery(event);
  *done = error == cudaSuccess;
  return error == cudaErrorNotReady ? cudaSuccess : error;
}

static coord_status event_query(int device, void *event, bool *done) {
  return ON(device, query(event, done));
}

static coord_status event_wait(int device, void *event) {
  return ON(device, cudaEventSynchronize(event));
}

/* The peer form works also between cards that cannot reach each other's memory. */
static coord_status copy(int device, void *stream, void *to, int source, const void *from,
                         uint64_t size) {
  if (source != device)
    return ON(device, cudaMemcpyPeerAsync(to, device, from, source, size, stream));
  return ON(device, cudaMemcpyAsync(to, from, size, cudaMemcpyDefault, stream));
}

static coord_status fill(int device, void *stream, void *to, uint64_t count, size_t size,
                         uint64_t bits) {
  return ON(device, launch_fill(stream, to, count, size, bits));
}

static coord_status combine(int device, void *stream, const struct combine *job) {
  return ON(device, launch_combine(stream, job));
}

static coord_status sum(int device, void *stream, coord_dtype dtype, const void *data,
                        uint64_t count, union number *parts) {
  return ON(device, launch_sum(stream, dtype, data, count, parts));
}

COORD_API const struct plugin *coord_device_plugin(void);

const struct plugin *coord_device_plugin(void) {
  static const struct plugin plugin = {.version = PLUGIN_VERSION,
                                       .error = latest_error,
                                       .count = count_devices,
                                       .identify = identify,
                                       .free_memory = free_memory,
                                       .owns = owns,
                                       .stream_new = stream_new,
                                       .stream_wait = stream_wait,
                                       .allocate = allocate,
                                       .release = release,
                                       .allocate_shared = allocate_shared,
                                       .release_shared = release_shared,
                                       .open_memory = open_memory,
                                       .close_memory = close_memory,
                                       .pin = pin,
                                       .event_new = event_new,
                                       .open_event = open_event,
                                       .event_free = event_free,
                                       .event_record = event_record,
                                       .event_query = event_query,
                                       .event_wait = event_wait,
                                       .copy = copy,
                                       .fill = fill,
                                       .combine = combine,
                                       .sum = sum};
  return &plugin;
}
