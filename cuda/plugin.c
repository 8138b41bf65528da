/* libcoord_cuda: the device interface on the CUDA runtime, which is linked into it.
 *
 * It works in each device's primary context, so memory and streams of any other user of the runtime
 * in the process, such as PyTorch, are valid here. */
#include "kernels.h"

#include <cuda.h>
#include <stdio.h>
#include <string.h>

_Static_assert(sizeof(cudaIpcMemHandle_t) == HANDLE_BYTES, "a memory handle fits");
_Static_assert(sizeof(cudaIpcEventHandle_t) == HANDLE_BYTES, "an event handle fits");
_Static_assert(sizeof(cudaUUID_t) == UUID_BYTES, "a UUID fits");

_Static_assert((int)CU_STREAM_CAPTURE_MODE_RELAXED == CAPTURE_RELAXED, "the modes are CUDA's");

/* The API version of the driver's functions below. Later versions change some of their
 * arguments. */
enum { DRIVER_CALLS_VERSION = 12000 };

static _Thread_local char message[256];

/* The driver's functions that the runtime lacks, or for which it would create a context on device
 * 0. */
static struct {
  CUresult (*get_context)(CUcontext *context);
  CUresult (*set_context)(CUcontext context);
  CUresult (*get_device)(CUdevice *device);
  CUresult (*exchange_capture_mode)(CUstreamCaptureMode *mode);
  CUresult (*get_range)(CUdeviceptr *base, size_t *size, CUdeviceptr data);
  CUresult (*get_attributes)(unsigned count, CUpointer_attribute *names, void **values,
                             CUdeviceptr data);
} driver;

static const char *latest_error(void) {
  return message;
}

static coord_status outcome(cudaError_t error) {
  if (error == cudaSuccess)
    return COORD_OK;
  (void)cudaGetLastError();
  if (error == cudaErrorStreamCaptureUnsupported || error == cudaErrorStreamCaptureImplicit) {
    (void)snprintf(message, sizeof message,
                   "the tensor's stream is being captured into a CUDA graph, which cannot hold "
                   "coord's work; make the call outside the capture");
    return COORD_INVALID;
  }
  (void)snprintf(message, sizeof message, "%s (%s)", cudaGetErrorString(error),
                 cudaGetErrorName(error));
  return error == cudaErrorMemoryAllocation ? COORD_LIMIT : COORD_IO;
}

static int exchange_capture_mode(int mode) {
  CUstreamCaptureMode exchanged = (CUstreamCaptureMode)mode;
  (void)driver.exchange_capture_mode(&exchanged);
  return (int)exchanged;
}

static int current(void) {
  CUdevice device = 0;
  return driver.get_device(&device) == CUDA_SUCCESS ? device : 0;
}

/* The thread's state before a call, which is restored after it. The call runs in the relaxed
 * capture mode. In any other, an allocation or an event query would invalidate a graph that another
 * thread is capturing. */
struct saved {
  CUcontext context;
  int capture_mode;
  cudaError_t error;
};

static struct saved enter(int device) {
  struct saved saved = {NULL, exchange_capture_mode(CAPTURE_RELAXED), cudaSuccess};
  (void)driver.get_context(&saved.context);
  saved.error = cudaSetDevice(device);
  return saved;
}

static coord_status leave(struct saved saved, cudaError_t error) {
  coord_status status = outcome(error);
  (void)driver.set_context(saved.context);
  (void)exchange_capture_mode(saved.capture_mode);
  return status;
}

/* Makes a call of the runtime with `device` current, and gives its status. */
#define ON(device, call)                                                                           \
  __extension__({                                                                                  \
    struct saved saved = enter(device);                                                            \
    leave(saved, saved.error == cudaSuccess ? (call) : saved.error);                               \
  })

/* Waiting on an event of a stream under capture would pull coord's own streams into the graph. */
static cudaError_t check_not_captured(cudaStream_t stream) {
  enum cudaStreamCaptureStatus capture = cudaStreamCaptureStatusNone;
  cudaError_t error = cudaStreamIsCapturing(stream, &capture);
  return capture != cudaStreamCaptureStatusNone ? cudaErrorStreamCaptureUnsupported : error;
}

/* Like ON, for a call with a stream that may be the application's. */
#define ON_STREAM(device, stream, call)                                                            \
  ON(device, (saved.error = check_not_captured(stream)) == cudaSuccess ? (call) : saved.error)

static cudaError_t find_in_driver(const char *name, void *function) {
  enum cudaDriverEntryPointQueryResult found = cudaDriverEntryPointSymbolNotFound;
  cudaError_t error = cudaGetDriverEntryPointByVersion(
      name, (void **)function, DRIVER_CALLS_VERSION, cudaEnableDefault, &found);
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
  const struct {
    const char *name;
    void *function;
  } calls[] = {{"cuCtxGetCurrent", (void *)&driver.get_context},
               {"cuCtxSetCurrent", (void *)&driver.set_context},
               {"cuCtxGetDevice", (void *)&driver.get_device},
               {"cuThreadExchangeStreamCaptureMode", (void *)&driver.exchange_capture_mode},
               {"cuMemGetAddressRange", (void *)&driver.get_range},
               {"cuPointerGetAttributes", (void *)&driver.get_attributes}};
  *count = 0;
  cudaError_t error = cudaGetDeviceCount(count);
  if (error == cudaErrorNoDevice)
    return COORD_OK;
  if (error == cudaErrorInsufficientDriver)
    return explain_driver();
  for (size_t i = 0; i < sizeof calls / sizeof *calls && error == cudaSuccess; i++)
    error = find_in_driver(calls[i].name, calls[i].function);
  return outcome(error);
}

static coord_status identify(int device, char uuid[UUID_BYTES]) {
  struct cudaDeviceProp properties = {0};
  coord_status status = ON(device, cudaGetDeviceProperties(&properties, device));
  if (status == COORD_OK)
    memcpy(uuid, properties.uuid.bytes, UUID_BYTES);
  return status;
}

static coord_status free_memory(int device, uint64_t *bytes) {
  size_t found = 0;
  size_t total = 0;
  coord_status status = ON(device, cudaMemGetInfo(&found, &total));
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
  return ON_STREAM(device, stream, cudaStreamWaitEvent(stream, event, cudaEventWaitDefault));
}

static cudaError_t readiness(cudaError_t error, bool *done) {
  *done = error == cudaSuccess;
  return error == cudaErrorNotReady ? cudaSuccess : error;
}

static coord_status stream_query(int device, void *stream, bool *idle) {
  return ON_STREAM(device, stream, readiness(cudaStreamQuery(stream), idle));
}

static coord_status allocate(int device, uint64_t size, void **data) {
  return ON(device, cudaMalloc(data, size));
}

static void release(int device, void *data) {
  (void)ON(device, cudaFree(data));
}

/* Managed memory, expandable segments and CUDA's memory pools have no IPC handle. */
static cudaError_t find_extent(const void *data, struct extent *extent) {
  CUpointer_attribute names[] = {CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE,
                                 CU_POINTER_ATTRIBUTE_BUFFER_ID};
  unsigned long long exportable = 0;
  unsigned long long id = 0;
  CUdeviceptr base = 0;
  size_t size = 0;
  if (driver.get_attributes(2, names, (void *[]){&exportable, &id}, (uintptr_t)data) !=
          CUDA_SUCCESS ||
      !exportable || driver.get_range(&base, &size, (uintptr_t)data) != CUDA_SUCCESS)
    return cudaErrorNotSupported;
  *extent = (struct extent){(char *)data - ((uintptr_t)data - base), size, id};
  return cudaSuccess;
}

static coord_status locate(int device, const void *data, struct extent *extent) {
  return ON(device, find_extent(data, extent));
}

static coord_status export_memory(int device, void *base, struct handle *handle) {
  cudaIpcMemHandle_t exported = {0};
  coord_status status = ON(device, cudaIpcGetMemHandle(&exported, base));
  memcpy(handle, &exported, sizeof exported);
  return status;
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

static coord_status register_host(int device, void *data, uint64_t size) {
  return ON(device, cudaHostRegister(data, size, cudaHostRegisterPortable));
}

static void unregister_host(int device, void *data) {
  (void)ON(device, cudaHostUnregister(data));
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
  return ON_STREAM(device, stream, cudaEventRecord(event, stream));
}

static coord_status event_query(int device, void *event, bool *done) {
  return ON(device, readiness(cudaEventQuery(event), done));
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

static coord_status copy_many(int device, void *stream, const struct copies *copies) {
  return ON(device, launch_copies(stream, copies));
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
                                       .current = current,
                                       .exchange_capture_mode = exchange_capture_mode,
                                       .identify = identify,
                                       .free_memory = free_memory,
                                       .owns = owns,
                                       .stream_new = stream_new,
                                       .stream_wait = stream_wait,
                                       .stream_query = stream_query,
                                       .allocate = allocate,
                                       .release = release,
                                       .locate = locate,
                                       .export_memory = export_memory,
                                       .open_memory = open_memory,
                                       .close_memory = close_memory,
                                       .pin = pin,
                                       .register_host = register_host,
                                       .unregister_host = unregister_host,
                                       .event_new = event_new,
                                       .open_event = open_event,
                                       .event_free = event_free,
                                       .event_record = event_record,
                                       .event_query = event_query,
                                       .event_wait = event_wait,
                                       .copy = copy,
                                       .copy_many = copy_many,
                                       .fill = fill,
                                       .combine = combine,
                                       .sum = sum};
  return &plugin;
}
