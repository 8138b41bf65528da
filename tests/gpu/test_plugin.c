/* The CUDA plug-in on a stand-in for the runtime and the driver, which checks the state that the
 * calling thread is in for each call. */
#include "kernels.h"

#include <cuda.h>
#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include <cmocka.h>

enum { GLOBAL_MODE = CU_STREAM_CAPTURE_MODE_GLOBAL, ALLOCATION_ID = 77 };

const struct plugin *coord_device_plugin(void);

static const struct plugin *plugin;
static char contexts[2], allocation[64], captured;
static CUcontext context;
static CUstreamCaptureMode mode;
static bool exportable;
static int calls, driver_version;
static cudaError_t answer;

/* Every call is for device 1. */
static cudaError_t called(void) {
  assert_int_equal(mode, CU_STREAM_CAPTURE_MODE_RELAXED);
  assert_ptr_equal(context, &contexts[1]);
  calls++;
  return answer;
}

#define STAND_IN(name, ...)                                                                        \
  cudaError_t name(__VA_ARGS__) {                                                                  \
    return called();                                                                               \
  }

STAND_IN(cudaEventCreateWithFlags, cudaEvent_t *event, unsigned flags)
STAND_IN(cudaEventDestroy, cudaEvent_t event)
STAND_IN(cudaEventQuery, cudaEvent_t event)
STAND_IN(cudaEventRecord, cudaEvent_t event, cudaStream_t stream)
STAND_IN(cudaEventSynchronize, cudaEvent_t event)
STAND_IN(cudaFree, void *devPtr)
STAND_IN(cudaGetDeviceProperties, struct cudaDeviceProp *prop, int device)
STAND_IN(cudaHostAlloc, void **pHost, size_t size, unsigned flags)
STAND_IN(cudaHostRegister, void *ptr, size_t size, unsigned flags)
STAND_IN(cudaHostUnregister, void *ptr)
STAND_IN(cudaIpcCloseMemHandle, void *devPtr)
STAND_IN(cudaIpcGetEventHandle, cudaIpcEventHandle_t *handle, cudaEvent_t event)
STAND_IN(cudaIpcGetMemHandle, cudaIpcMemHandle_t *handle, void *devPtr)
STAND_IN(cudaIpcOpenEventHandle, cudaEvent_t *event, cudaIpcEventHandle_t handle)
STAND_IN(cudaIpcOpenMemHandle, void **devPtr, cudaIpcMemHandle_t handle, unsigned flags)
STAND_IN(cudaMalloc, void **devPtr, size_t size)
STAND_IN(cudaMemGetInfo, size_t *free, size_t *total)
STAND_IN(cudaMemcpyAsync, void *dst, const void *src, size_t count, enum cudaMemcpyKind kind,
         cudaStream_t stream)
STAND_IN(cudaMemcpyPeerAsync, void *dst, int dstDevice, const void *src, int srcDevice,
         size_t count, cudaStream_t stream)
STAND_IN(cudaPointerGetAttributes, struct cudaPointerAttributes *attributes, const void *ptr)
STAND_IN(cudaStreamCreateWithFlags, cudaStream_t *pStream, unsigned flags)
STAND_IN(cudaStreamQuery, cudaStream_t stream)
STAND_IN(cudaStreamWaitEvent, cudaStream_t stream, cudaEvent_t event, unsigned flags)
STAND_IN(launch_copies, cudaStream_t stream, const struct copies *copies)
STAND_IN(launch_fill, cudaStream_t stream, void *to, uint64_t count, size_t size, uint64_t bits)
STAND_IN(launch_combine, cudaStream_t stream, const struct combine *job)
STAND_IN(launch_sum, cudaStream_t stream, coord_dtype dtype, const void *data, uint64_t count,
         union number *parts)

cudaError_t cudaStreamIsCapturing(cudaStream_t stream,
                                  enum cudaStreamCaptureStatus *pCaptureStatus) {
  *pCaptureStatus =
      (void *)stream == &captured ? cudaStreamCaptureStatusActive : cudaStreamCaptureStatusNone;
  return cudaSuccess;
}

cudaError_t cudaSetDevice(int device) {
  assert_int_equal(mode, CU_STREAM_CAPTURE_MODE_RELAXED);
  context = (CUcontext)(void *)&contexts[device];
  return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int *count) {
  *count = 2;
  return driver_version < CUDART_VERSION ? cudaErrorInsufficientDriver : cudaSuccess;
}

cudaError_t cudaDriverGetVersion(int *driverVersion) {
  *driverVersion = driver_version;
  return cudaSuccess;
}

cudaError_t cudaGetLastError(void) {
  return cudaSuccess;
}

const char *cudaGetErrorName(cudaError_t error) {
  return "its name";
}

const char *cudaGetErrorString(cudaError_t error) {
  return "an error";
}

static CUresult get_context(CUcontext *found) {
  *found = context;
  return CUDA_SUCCESS;
}

static CUresult set_context(CUcontext given) {
  context = given;
  return CUDA_SUCCESS;
}

static CUresult get_device(CUdevice *device) {
  *device = (void *)context == &contexts[0] ? 0 : 1;
  return context ? CUDA_SUCCESS : CUDA_ERROR_INVALID_CONTEXT;
}

static CUresult exchange_mode(CUstreamCaptureMode *given) {
  CUstreamCaptureMode before = mode;
  mode = *given;
  *given = before;
  return CUDA_SUCCESS;
}

static CUresult get_range(CUdeviceptr *base, size_t *size, CUdeviceptr data) {
  *base = (uintptr_t)allocation;
  *size = sizeof allocation;
  return (CUresult)called();
}

static CUresult get_attributes(unsigned count, CUpointer_attribute *names, void **values,
                               CUdeviceptr data) {
  for (unsigned i = 0; i < count; i++) {
    if (names[i] == CU_POINTER_ATTRIBUTE_BUFFER_ID)
      *(unsigned long long *)values[i] = ALLOCATION_ID;
    else if (names[i] == CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE)
      *(bool *)values[i] = exportable;
  }
  return (CUresult)called();
}

cudaError_t cudaGetDriverEntryPointByVersion(const char *symbol, void **funcPtr,
                                             unsigned cudaVersion, unsigned long long flags,
                                             enum cudaDriverEntryPointQueryResult *driverStatus) {
  static const struct {
    const char *name;
    void (*function)(void);
  } known[] = {{"cuCtxGetCurrent", (void (*)(void))get_context},
               {"cuCtxSetCurrent", (void (*)(void))set_context},
               {"cuCtxGetDevice", (void (*)(void))get_device},
               {"cuThreadExchangeStreamCaptureMode", (void (*)(void))exchange_mode},
               {"cuMemGetAddressRange", (void (*)(void))get_range},
               {"cuPointerGetAttributes", (void (*)(void))get_attributes}};
  assert_in_range(cudaVersion, 10010, 12999); /* these have the arguments above */
  for (size_t i = 0; i < sizeof known / sizeof *known; i++) {
    if (!strcmp(symbol, known[i].name)) {
      memcpy((void *)funcPtr, (const void *)&known[i].function, sizeof known[i].function);
      *driverStatus = cudaDriverEntryPointSuccess;
    }
  }
  return cudaSuccess;
}

static int start(void **state) {
  int count = 0;
  plugin = coord_device_plugin();
  context = NULL;
  exportable = true;
  driver_version = CUDART_VERSION;
  answer = cudaSuccess;
  return plugin->count(&count) != COORD_OK || count != 2;
}

/* The call reaches CUDA, and leaves the thread as it was. */
#define VISITS(call, ...)                                                                          \
  do {                                                                                             \
    CUcontext before = context;                                                                    \
    calls = 0;                                                                                     \
    (void)plugin->call(1, __VA_ARGS__);                                                            \
    assert_true(calls > 0 && context == before && (int)mode == GLOBAL_MODE);                       \
  } while (0)

static void visit_with_every_call(void) {
  struct handle handle = {{0}};
  struct extent extent;
  char uuid[UUID_BYTES];
  uint64_t bytes = 0;
  void *made = NULL;
  bool yes = false;
  VISITS(identify, uuid);
  VISITS(free_memory, &bytes);
  VISITS(owns, allocation, &yes);
  VISITS(stream_new, &made);
  VISITS(stream_wait, NULL, NULL);
  VISITS(stream_query, NULL, &yes);
  VISITS(allocate, 1, &made);
  VISITS(release, NULL);
  VISITS(locate, allocation, &extent);
  VISITS(export_memory, allocation, &handle);
  VISITS(open_memory, &handle, &made);
  VISITS(close_memory, NULL);
  VISITS(pin, 1, &made);
  VISITS(register_host, NULL, 1);
  VISITS(unregister_host, NULL);
  VISITS(event_new, &handle, &made);
  VISITS(open_event, &handle, &made);
  VISITS(event_free, NULL);
  VISITS(event_record, NULL, NULL);
  VISITS(event_query, NULL, &yes);
  VISITS(event_wait, NULL);
  VISITS(copy, NULL, NULL, 0, NULL, 1);
  VISITS(copy, NULL, NULL, 1, NULL, 1);
  VISITS(copy_many, NULL, NULL);
  VISITS(fill, NULL, NULL, 1, 1, 0);
  VISITS(combine, NULL, NULL);
  VISITS(sum, NULL, COORD_U8, NULL, 1, NULL);
}

static void every_call_is_relaxed_and_leaves_the_thread_as_it_was(void **state) {
  visit_with_every_call();
  context = (CUcontext)(void *)&contexts[0];
  answer = cudaErrorLaunchFailure;
  visit_with_every_call();
}

static void a_stream_under_capture_is_left_alone(void **state) {
  bool idle = false;
  calls = 0;
  assert_int_equal(plugin->event_record(1, &captured, NULL), COORD_INVALID);
  assert_int_equal(plugin->stream_wait(1, &captured, NULL), COORD_INVALID);
  assert_int_equal(plugin->stream_query(1, &captured, &idle), COORD_INVALID);
  assert_non_null(strstr(plugin->error(), "being captured"));
  assert_int_equal(calls, 0);
}

static void a_pointer_is_located_in_its_allocation_if_that_has_a_handle(void **state) {
  struct extent extent;
  assert_int_equal(plugin->locate(1, allocation + 9, &extent), COORD_OK);
  assert_ptr_equal(extent.base, allocation);
  assert_true(extent.size == sizeof allocation && extent.id == ALLOCATION_ID);
  exportable = false;
  assert_int_equal(plugin->locate(1, allocation, &extent), COORD_IO);
}

static void the_current_device_is_that_of_the_threads_context(void **state) {
  assert_int_equal(plugin->current(), 0);
  context = (CUcontext)(void *)&contexts[1];
  assert_int_equal(plugin->current(), 1);
}

static void work_under_way_is_no_error_and_a_full_gpu_is_a_limit(void **state) {
  void *data = NULL;
  bool done = true;
  answer = cudaErrorNotReady;
  assert_true(plugin->stream_query(1, NULL, &done) == COORD_OK && !done);
  answer = cudaErrorMemoryAllocation;
  assert_int_equal(plugin->allocate(1, 1, &data), COORD_LIMIT);
}

static void a_driver_that_is_too_old_or_missing_is_named(void **state) {
  int count = 0;
  driver_version = 11080;
  assert_int_equal(plugin->count(&count), COORD_IO);
  assert_non_null(strstr(plugin->error(), "driver is for CUDA 11.8"));
  driver_version = 0;
  assert_int_equal(plugin->count(&count), COORD_IO);
  assert_non_null(strstr(plugin->error(), "no NVIDIA driver"));
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test_setup(every_call_is_relaxed_and_leaves_the_thread_as_it_was, start),
      cmocka_unit_test_setup(a_stream_under_capture_is_left_alone, start),
      cmocka_unit_test_setup(a_pointer_is_located_in_its_allocation_if_that_has_a_handle, start),
      cmocka_unit_test_setup(the_current_device_is_that_of_the_threads_context, start),
      cmocka_unit_test_setup(a_driver_that_is_too_old_or_missing_is_named, start),
      cmocka_unit_test_setup(work_under_way_is_no_error_and_a_full_gpu_is_a_limit, start)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
