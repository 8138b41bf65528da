/* What a stand-in for another GPU library needs of the device. Python calls these through ctypes.
 */
#include "strict.h"

static enum region_kind kind_of(bool exportable) {
  return exportable ? REGION_FOREIGN : REGION_UNEXPORTABLE;
}

static void check_capture(void) {
  if (stream_captured && capture_mode != CAPTURE_RELAXED)
    violation("a thread has invalidated a graph capture by allocating or freeing");
}

/* NULL if there is no room. */
void *strict_allocate(int device, uint64_t size, bool exportable) {
  LOCKED;
  void *data = NULL;
  check_capture();
  return region_new(kind_of(exportable), device, size, &data) == COORD_OK ? data : NULL;
}

void strict_free(int device, void *data, bool exportable) {
  LOCKED;
  check_capture();
  region_free(kind_of(exportable), device, data);
}

void strict_leave_free(uint64_t bytes) {
  LOCKED;
  memory_capacity = memory_used + bytes;
}

void *strict_stream_new(int device) {
  LOCKED;
  return stream_make(device);
}

void strict_stream_destroy(void *stream) {
  LOCKED;
  stream_destroy(stream);
}

void strict_set_bytes(int device, void *stream, void *data, uint64_t size, int byte) {
  LOCKED;
  stream_queue(stream,
               (struct work){{0}, run_fill, device, .to = data, NULL, size, 1, (uint64_t)byte});
}

void strict_copy(int device, void *stream, void *to, const void *from, uint64_t size) {
  LOCKED;
  stream_queue(stream, (struct work){{0}, run_copy, device, device, to, from, .size = size});
}

/* Waits for the stream, and gives the bytes where the host can reach them. */
void *strict_await(int device, void *stream, const void *data, uint64_t size) {
  LOCKED;
  stream_await(stream_of(device, stream), stream_given(stream_of(device, stream)));
  return region_reach(device, data, size);
}

void strict_delay(double seconds) {
  LOCKED;
  streams_delay(seconds);
}

void strict_set_device(int device) {
  current_device = device;
}

/* NULL ends the capture. */
void strict_capture(void *stream) {
  LOCKED;
  stream_captured = stream;
}
