/* Tensors on GPUs.
 *
 * A device is NULL for the host, or a GPU of this process; it stays valid until the process ends.
 * A stream is a cudaStream_t. Calls on a GPU's tensors are queued: they come after the work that
 * the tensor's stream already has, and before the work it is given later. Only a call that hands
 * elements to the host waits, and then for that stream and coord's own. They fail with IO if the
 * GPU does, with LIMIT if its memory is full, and with INVALID if the tensor's stream is being
 * captured into a graph. */
#ifndef COORD_DEVICE_H
#define COORD_DEVICE_H

#include <coord/tensor.h>

/* "cpu", "cuda:N", or "cuda" for the calling thread's current GPU. The first GPU asked for loads
 * libcoord_cuda. Fails with INVALID for any other name, and with NOT_FOUND, saying what is missing,
 * if there is no such GPU. */
COORD_API coord_status coord_device_find(const char *name, coord_device **device);

/* The GPUs that this process can use; 0 if it has no driver or no libcoord_cuda. */
COORD_API int coord_device_count(void);

/* "cpu" and -1 for NULL, otherwise "cuda:N" and N. */
COORD_API const char *coord_device_name(const coord_device *device);
COORD_API int coord_device_index(const coord_device *device);

/* The bytes of a GPU's memory that are free, by its driver's count, once coord has given back what
 * it had cached. */
COORD_API coord_status coord_device_free_memory(coord_device *device, uint64_t *bytes);

/* Where this process receives tensors that were sent from a GPU. Until it is called, that is the
 * first GPU on which the process had a tensor; before there is one, the worker's own GPU if coord
 * gave it any, and otherwise the host. A tensor that the GPU has no room for arrives on the host.
 */
COORD_API void coord_device_receive_on(coord_device *device);

/* A zeroed tensor. */
COORD_API coord_status coord_tensor_new_on(coord_device *device, coord_dtype dtype, size_t dims,
                                           const uint64_t *shape, coord_tensor **tensor);

/* A tensor over the caller's memory on a GPU, from any allocator. The memory must outlive the
 * tensor and every value it is added to; after that it may be freed in the order of `stream`, for
 * which NULL is the default stream. INVALID if the memory is not that GPU's. */
COORD_API coord_status coord_tensor_wrap_on(coord_device *device, void *stream, coord_dtype dtype,
                                            size_t dims, const uint64_t *shape, void *data,
                                            coord_tensor **tensor);

/* A new tensor on `device` with the same elements. coord_tensor_copy crosses devices too. */
COORD_API coord_status coord_tensor_to(const coord_tensor *tensor, coord_device *device,
                                       coord_tensor **copy);

/* With a device, coord_tensor_data and coord_tensor_edit give pointers into its memory, to be
 * used on the tensor's stream. */
COORD_API coord_device *coord_tensor_device(const coord_tensor *tensor);
COORD_API void *coord_tensor_stream(const coord_tensor *tensor);

/* Moves a GPU's tensor to another of its streams, which first waits for the work on the tensor so
 * far. The stream must outlive the tensor. This is how a framework takes a received one. */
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
  uint64_t buffered; /* bytes that the host has copied to or from pinned buffers */
} coord_device_stats;

/* "local", "ipc", "peer" or "staged"; NULL for a number that is no path. */
COORD_API const char *coord_path_name(coord_path path);

/* INVALID unless `size` is set. */
COORD_API coord_status coord_device_stats_get(coord_device_stats *stats);

#endif
