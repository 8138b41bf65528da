/* The primitives, for C. docs/primitives.md says what each does and guarantees.
 *
 * Every call takes `options`, which may be NULL, and any output may be NULL. A value that is
 * returned is the caller's, to free. Here a selector that is a list has commas: "actor,learner/0".
 * In an open, a size of 0 or a NULL is an option that is not given. */
#ifndef COORD_OBJECTS_H
#define COORD_OBJECTS_H

#include <coord/client.h>

/* A handle on an object. The client frees those that are still open when it closes. */
typedef struct coord_object coord_object;
typedef coord_object coord_barrier, coord_flags, coord_counters, coord_buffer, coord_queue,
    coord_watch, coord_gossip;

COORD_API const char *coord_object_kind(const coord_object *object);
COORD_API const char *coord_object_name(const coord_object *object);

/* Frees the object for everyone; the handle is still to be closed. */
COORD_API coord_status coord_object_destroy(coord_object *object, const coord_options *options);

/* Frees the handle, and leaves the object as it is. */
COORD_API void coord_object_close(coord_object *object);

/* The handle that an asynchronous open has made, the first time it is asked for; or NULL. */
COORD_API coord_object *coord_op_object(coord_op *op);

COORD_API coord_status coord_barrier_open(coord_client *client, const char *name,
                                          const char *members, int64_t parties,
                                          const coord_options *options, coord_barrier **barrier);
COORD_API coord_status coord_barrier_wait(coord_barrier *barrier, const coord_options *options,
                                          int64_t *generation);
COORD_API coord_status coord_barrier_leave(coord_barrier *barrier, const coord_options *options);

/* The cells in each of some rows and each of some columns. */
typedef struct coord_cells {
  const int64_t *rows;
  size_t row_count;
  const int64_t *cols;
  size_t col_count;
} coord_cells;

COORD_API coord_status coord_flags_open(coord_client *client, const char *name, int64_t rows,
                                        int64_t cols, bool init, const coord_options *options,
                                        coord_flags **flags);
COORD_API coord_status coord_flags_set(coord_flags *flags, coord_cells cells,
                                       const coord_options *options);
COORD_API coord_status coord_flags_clear(coord_flags *flags, coord_cells cells,
                                         const coord_options *options);
COORD_API coord_status coord_flags_get(coord_flags *flags, coord_cells cells,
                                       const coord_options *options, bool *set);

/* With the option `any`, `found` is given the row and column that ended the wait. */
COORD_API coord_status coord_flags_wait(coord_flags *flags, coord_cells cells,
                                        const coord_options *options, int64_t found[2]);
COORD_API coord_status coord_flags_take(coord_flags *flags, coord_cells cells,
                                        const coord_options *options, int64_t found[2]);

/* The same for an asynchronous wait or take that is complete. */
COORD_API coord_status coord_flags_found(const coord_op *op, int64_t found[2]);

COORD_API coord_status coord_counters_open(coord_client *client, const char *name, int64_t size,
                                           const coord_options *options, coord_counters **counters);
COORD_API coord_status coord_counters_add(coord_counters *counters, int64_t index, int64_t delta,
                                          const coord_options *options, int64_t *value);
COORD_API coord_status coord_counters_set(coord_counters *counters, int64_t index, int64_t value,
                                          const coord_options *options);
COORD_API coord_status coord_counters_get(coord_counters *counters, int64_t index,
                                          const coord_options *options, int64_t *value);
COORD_API coord_status coord_counters_min(coord_counters *counters, const coord_options *options,
                                          int64_t *value);
COORD_API coord_status coord_counters_wait_min(coord_counters *counters, int64_t least,
                                               const coord_options *options, int64_t *value);

COORD_API coord_status coord_buffer_open(coord_client *client, const char *name, int64_t slots,
                                         const coord_options *options, coord_buffer **buffer);
COORD_API coord_status coord_buffer_put(coord_buffer *buffer, int64_t slot,
                                        const coord_value *value, const coord_options *options,
                                        int64_t *version);

/* With the option `into`, `value` is given nil. */
COORD_API coord_status coord_buffer_get(coord_buffer *buffer, int64_t slot,
                                        const coord_options *options, coord_value **value,
                                        int64_t *version);

COORD_API coord_status coord_queue_open(coord_client *client, const char *name, int64_t capacity,
                                        const coord_options *options, coord_queue **queue);
COORD_API coord_status coord_queue_put(coord_queue *queue, const coord_value *value,
                                       const coord_options *options);
COORD_API coord_status coord_queue_get(coord_queue *queue, const coord_options *options,
                                       coord_value **value);
COORD_API coord_status coord_queue_size(coord_queue *queue, const coord_options *options,
                                        int64_t *size);
COORD_API coord_status coord_queue_close(coord_queue *queue, const coord_options *options);
COORD_API coord_status coord_queue_lease(coord_queue *queue, const coord_options *options,
                                         coord_value **value, int64_t *ticket);
COORD_API coord_status coord_queue_ack(coord_queue *queue, int64_t ticket,
                                       const coord_options *options);
COORD_API coord_status coord_queue_release(coord_queue *queue, int64_t ticket,
                                           const coord_options *options);

COORD_API coord_status coord_store_put(coord_client *client, const char *key,
                                       const coord_value *value, const coord_options *options);
COORD_API coord_status coord_store_get(coord_client *client, const char *key,
                                       const coord_options *options, coord_value **value);
COORD_API coord_status coord_store_wait(coord_client *client, const char *key,
                                        const coord_options *options, coord_value **value);
COORD_API coord_status coord_store_add(coord_client *client, const char *key, int64_t delta,
                                       const coord_options *options, int64_t *value);
COORD_API coord_status coord_store_add_float(coord_client *client, const char *key, double delta,
                                             const coord_options *options, double *value);
COORD_API coord_status coord_store_cas(coord_client *client, const char *key,
                                       const coord_value *expected, const coord_value *replacement,
                                       const coord_options *options, bool *swapped);
COORD_API coord_status coord_store_delete(coord_client *client, const char *key,
                                          const coord_options *options, bool *existed);
COORD_API coord_status coord_store_list(coord_client *client, const char *prefix,
                                        const coord_options *options, coord_value **values);

/* Changes queue up in the watch until it is destroyed. Each is a list of the key and its
 * new value or nil. */
COORD_API coord_status coord_store_watch(coord_client *client, const char *prefix,
                                         const coord_options *options, coord_watch **watch);
COORD_API coord_status coord_watch_next(coord_watch *watch, const coord_options *options,
                                        coord_value **change);

/* `staleness` is not given if it is negative, and unbounded if it is INT64_MAX. */
COORD_API coord_status coord_gossip_open(coord_client *client, const char *name, const char *mode,
                                         int64_t staleness, const coord_options *options,
                                         coord_gossip **gossip);
COORD_API coord_status coord_gossip_mix(coord_gossip *gossip, const coord_value *tensors,
                                        const coord_options *options, bool *merged);
COORD_API coord_status coord_gossip_leave(coord_gossip *gossip, const coord_options *options);

/* A call that is to be answered, once, now or later. Answering it frees it. */
typedef struct coord_request coord_request;

/* It runs inside some call into coord that waits. `args` is borrowed from the request. */
typedef void (*coord_handler)(coord_request *request, const coord_value *args, void *data);

/* EXISTS for a second handler of a method; INVALID for a name that begins with "coord.". */
COORD_API coord_status coord_handle(coord_client *client, const char *method, coord_handler handler,
                                    void *data);

/* The caller's name, as a string that is borrowed from the request. */
COORD_API const coord_value *coord_request_caller(const coord_request *request);
COORD_API coord_status coord_request_reply(coord_request *request, const coord_value *value);
COORD_API coord_status coord_request_fail(coord_request *request, const char *message);

/* Answers calls until this worker is stopped. */
COORD_API coord_status coord_serve(coord_client *client, const coord_options *options);
COORD_API coord_status coord_call(coord_client *client, const char *worker, const char *method,
                                  const coord_value *args, const coord_options *options,
                                  coord_value **value);
COORD_API coord_status coord_call_all(coord_client *client, const char *selector,
                                      const char *method, const coord_value *args,
                                      const coord_options *options, coord_value **replies);

COORD_API coord_status coord_sleep(coord_client *client, double seconds,
                                   const coord_options *options);

/* A negative `step` is none. */
COORD_API coord_status coord_metric(coord_client *client, const char *name, double value,
                                    int64_t step);
COORD_API coord_status coord_result(coord_client *client, const coord_value *value);
COORD_API coord_status coord_ready(coord_client *client);

/* Makes this worker's end a failure, with `message` in the run's report. */
COORD_API coord_status coord_fail(coord_client *client, const char *message);

#endif
