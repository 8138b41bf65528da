/* Tensors on GPUs.
 *
 * A device is NULL for the CPU, or a GPU of this process. It is valid until the process ends, and
 * is never freed. A stream is a cudaStream_t. Calls on a GPU's tensors are queued: they come after
 * the work that the tensor's stream already has, and before the work that it is given later. Only a
 * call that copies elements to host memory waits, and then for that stream and coord's own.
 *
 * Such calls fail with IO if the GPU does, with LIMIT if its memory is full, with INVALID if the
 * tensor's stream is being captured into a graph, and with NOT_FOUND in a process that was forked
 * after its parent had used CUDA. */
#ifndef COORD_DEVICE_H
#define COORD_DEVICE_H

#include <coord/tensor.h>

/* Finds a device by name: "cpu", "cuda:N", or "cuda" for the calling thread's current GPU. The
 * first request for a GPU loads libcoord_cuda. Fails with INVALID for any other name, and with
 * NOT_FOUND, saying what is missing, if there is no such GPU. */
COORD_API coord_status coord_device_find(const char *name, coord_device **device);

/* Returns how many GPUs this process can use, which is 0 if it has no driver or no
 * libcoord_cuda. */
COORD_API int coord_device_count(void);

/* These return "cuda:N" and N for a GPU, and "cpu" and -1 for NULL. */
COORD_API const char *coord_device_name(const coord_device *device);
COORD_API int coord_device_index(const coord_device *device);

/* Returns coord's cached memory to the driver, and then sets `bytes` to the GPU's free memory by
 * the driver's count. Fails with INVALID for the CPU. */
COORD_API coord_status coord_device_free_memory(coord_device *device, uint64_t *bytes);

/* Chooses where this process receives tensors that were sent from a GPU. Until it is called, that
 * is the first GPU on which the process had a tensor; before there is one, it is the worker's own
 * GPU if coord gave it any, and otherwise the CPU. A tensor for which the GPU has no room arrives
 * in host memory. */
COORD_API void coord_device_receive_on(coord_device *device);

/* Makes a tensor of zeros on `device`, as coord_tensor_new does on the CPU. */
COORD_API coord_status coord_tensor_new_on(coord_device *device, coord_dtype dtype, size_t dims,
                                           const uint64_t *shape, coord_tensor **tensor);

/* Makes a tensor over the caller's memory on a GPU, from any allocator. The memory must outlive the
 * tensor and every value that it is added to. After that the caller may free it in the order of
 * `stream`, for which NULL is the default stream. Fails with INVALID if the memory is not on that
 * GPU. */
COORD_API coord_status coord_tensor_wrap_on(coord_device *device, void *stream, coord_dtype dtype,
                                            size_t dims, const uint64_t *shape, void *data,
                                            coord_tensor **tensor);

/* Makes a copy of a tensor on `device`, which the caller frees. coord_tensor_copy also copies
 * between devices, into a tensor that exists. */
COORD_API coord_status coord_tensor_to(const coord_tensor *tensor, coord_device *device,
                                       coord_tensor **copy);

/* These return the tensor's device and stream, which are NULL on the CPU. On a GPU,
 * coord_tensor_data and coord_tensor_edit give device pointers, to be used on that stream. */
COORD_API coord_device *coord_tensor_device(const coord_tensor *tensor);
COORD_API void *coord_tensor_stream(const coord_tensor *tensor);

/* Moves a GPU's tensor to another stream of that GPU, which first waits for the work on the tensor
 * so far. The stream must outlive the tensor. This is how a framework takes over a received tensor.
 * Fails with INVALID for a tensor on the CPU. */
COORD_API coord_status coord_tensor_set_stream(coord_tensor *tensor, void *stream);

typedef enum coord_path {
  COORD_PATH_LOCAL = 0,  /* between workers of one process */
  COORD_PATH_IPC = 1,    /* between processes, on one GPU */
  COORD_PATH_PEER = 2,   /* between processes, from one GPU to another */
  COORD_PATH_STAGED = 3, /* through host memory */
  COORD_PATH_COUNT = 4
} coord_path;

/* What this process has moved so far. */
typedef struct coord_device_stats {
  size_t size;                     /* sizeof(coord_device_stats) */
  uint64_t sent[COORD_PATH_COUNT]; /* bytes of elements */
  uint64_t received[COORD_PATH_COUNT];
  uint64_t fallbacks; /* values that were to go by IPC, and were staged */
  uint64_t opened;    /* times that an allocation of another process was mapped */
  uint64_t held; /* bytes of GPU memory that coord has now, in tensors or open in other processes */
  uint64_t copied;   /* bytes copied from GPU memory to GPU memory */
  uint64_t buffered; /* bytes that the CPU has copied to or from pinned buffers */
} coord_device_stats;

/* Returns the static name "local", "ipc", "peer" or "staged", or NULL for a number that is no
 * path. */
COORD_API const char *coord_path_name(coord_path path);

/* Fills in `stats`, whose `size` the caller must have set. */
COORD_API coord_status coord_device_stats_get(coord_device_stats *stats);

#endif
