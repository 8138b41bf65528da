/* The primitives, for C. docs/primitives.md says what each guarantees.
 *
 * Arguments. `options` and any output may be NULL. Indices count from 0, and one that is out of
 * range is INVALID. A selector that is a list has commas, as in "actor,learner/0". A value that is
 * passed in is copied before the call returns, also with `async`; but tensors that a call writes
 * must be left alone until it is complete. The caller frees each value that it receives.
 *
 * Opening. The first open that gives the object's required options creates it, and an open without
 * them waits for that. A size of 0 or a NULL is an option that is not given. An open fails with
 * MISMATCH if a given option differs from the object's, or if the name is that of another kind of
 * object. The caller closes the handle with coord_object_close, or else it is freed with its
 * client.
 *
 * Errors. Besides those in <coord/status.h> and those named below, a call can fail with:
 *
 *     TIMEOUT    the option `timeout` ran out, and the call was withdrawn
 *     STOPPED    it has to wait, and this worker is being stopped
 *     DEADLOCK   its wait is part of a cycle that nothing can end
 *     PEER_LOST  every worker that the option `from` names has ended, or the run is out of reach
 *     NOT_FOUND  a selector names an unknown group or worker
 *     CLOSED     the object has been destroyed, or the client or its run has ended
 *     LIMIT      a name has more than 4 KiB, or another of the stated limits is passed */
#ifndef COORD_OBJECTS_H
#define COORD_OBJECTS_H

#include <coord/client.h>

/* A client's handle on an object. */
typedef struct coord_object coord_object;
typedef coord_object coord_barrier, coord_flags, coord_counters, coord_buffer, coord_queue,
    coord_watch, coord_gossip;

/* These return the object's kind, such as "barrier", and its name. Both are valid until the handle
 * is closed. */
COORD_API const char *coord_object_kind(const coord_object *object);
COORD_API const char *coord_object_name(const coord_object *object);

/* Frees the object for everyone. Its waits and later calls fail with CLOSED, and its name can be
 * used again. The caller must still close the handle. */
COORD_API coord_status coord_object_destroy(coord_object *object, const coord_options *options);

/* Frees the handle, and leaves the object as it is. */
COORD_API void coord_object_close(coord_object *object);

/* Returns the handle that an asynchronous open has made, for the caller to close. Returns NULL if
 * the open has not succeeded, or if the handle has been taken already. */
COORD_API coord_object *coord_op_object(coord_op *op);

/* Opens a barrier for the workers that the selector `members` chooses, or else for any `parties`
 * waits. With neither, its members are the caller's group. Takes the option `once`. Fails with
 * INVALID if both are given, or if a member is a guest. */
COORD_API coord_status coord_barrier_open(coord_client *client, const char *name,
                                          const char *members, int64_t parties,
                                          const coord_options *options, coord_barrier **barrier);

/* Waits until all have arrived, and gives the generation that was passed, from 1. Takes the option
 * `once`. Fails with PEER_LOST if a member has ended for good without leaving, and with INVALID if
 * the caller is not a member. */
COORD_API coord_status coord_barrier_wait(coord_barrier *barrier, const coord_options *options,
                                          int64_t *generation);

/* Takes the caller out of the barrier: it is no longer waited for, and may not wait again. */
COORD_API coord_status coord_barrier_leave(coord_barrier *barrier, const coord_options *options);

/* Chooses the flags at every pair of one of `rows` and one of `cols`. A call that chooses more than
 * 2^24 fails with LIMIT. */
typedef struct coord_cells {
  const int64_t *rows;
  size_t row_count;
  const int64_t *cols;
  size_t col_count;
} coord_cells;

/* Opens a matrix of `rows` by `cols` flags, which all begin as `init`. Fails with LIMIT for more
 * than 2^32 flags. */
COORD_API coord_status coord_flags_open(coord_client *client, const char *name, int64_t rows,
                                        int64_t cols, bool init, const coord_options *options,
                                        coord_flags **flags);

/* These set and clear the chosen flags, in one atomic step. */
COORD_API coord_status coord_flags_set(coord_flags *flags, coord_cells cells,
                                       const coord_options *options);
COORD_API coord_status coord_flags_clear(coord_flags *flags, coord_cells cells,
                                         const coord_options *options);

/* Gives whether all of the chosen flags are set. */
COORD_API coord_status coord_flags_get(coord_flags *flags, coord_cells cells,
                                       const coord_options *options, bool *set);

/* Waits until all of the chosen flags are set at one moment, or with the option `clear` until all
 * are clear. With the option `any` one flag is enough, and `found` is given its row and column.
 * Takes the option `from`. */
COORD_API coord_status coord_flags_wait(coord_flags *flags, coord_cells cells,
                                        const coord_options *options, int64_t found[2]);

/* Waits until all of the chosen flags are set, and clears them in the same step. With the option
 * `any` it waits for one and clears only that, and `found` is given its row and column. Takes the
 * option `from`. */
COORD_API coord_status coord_flags_take(coord_flags *flags, coord_cells cells,
                                        const coord_options *options, int64_t found[2]);

/* Gives the row and column that an asynchronous wait or take with `any` has found. Returns the
 * operation's failure if it had one, and INVALID if it is not complete. */
COORD_API coord_status coord_flags_found(const coord_op *op, int64_t found[2]);

/* Opens `size` counters, which are 64-bit integers that begin at 0. Fails with LIMIT for more than
 * 2^24. */
COORD_API coord_status coord_counters_open(coord_client *client, const char *name, int64_t size,
                                           const coord_options *options, coord_counters **counters);

/* Adds `delta` to one counter, and gives its new value. Fails with LIMIT if it would overflow. */
COORD_API coord_status coord_counters_add(coord_counters *counters, int64_t index, int64_t delta,
                                          const coord_options *options, int64_t *value);

/* These write and read one counter. */
COORD_API coord_status coord_counters_set(coord_counters *counters, int64_t index, int64_t value,
                                          const coord_options *options);
COORD_API coord_status coord_counters_get(coord_counters *counters, int64_t index,
                                          const coord_options *options, int64_t *value);

/* Gives the least of the counters. */
COORD_API coord_status coord_counters_min(coord_counters *counters, const coord_options *options,
                                          int64_t *value);

/* Waits until every counter is at least `least`, and gives the least of them. Takes the option
 * `from`. */
COORD_API coord_status coord_counters_wait_min(coord_counters *counters, int64_t least,
                                               const coord_options *options, int64_t *value);

/* Opens a buffer, which keeps the latest value of each of its `slots`. Fails with LIMIT for more
 * than 2^24. */
COORD_API coord_status coord_buffer_open(coord_client *client, const char *name, int64_t slots,
                                         const coord_options *options, coord_buffer **buffer);

/* Replaces the value of a slot, without waiting for readers, and gives its version. That is one
 * more than the last, or else the option `version`. Fails with INVALID if that option is not above
 * the last version. */
COORD_API coord_status coord_buffer_put(coord_buffer *buffer, int64_t slot,
                                        const coord_value *value, const coord_options *options,
                                        int64_t *version);

/* Waits until the slot has a version above the option `after`, and gives the value and its version.
 * With the option `into` it fills those tensors, and `value` is given nil. Takes the option `from`.
 * Fails with MISMATCH, and writes nothing, if `into` has another structure, dtype or shape; and
 * with PEER_LOST if the value was lost with its writer's host. */
COORD_API coord_status coord_buffer_get(coord_buffer *buffer, int64_t slot,
                                        const coord_options *options, coord_value **value,
                                        int64_t *version);

/* Opens a first-in, first-out queue that holds up to `capacity` items. Fails with LIMIT for more
 * than 2^24. */
COORD_API coord_status coord_queue_open(coord_client *client, const char *name, int64_t capacity,
                                        const coord_options *options, coord_queue **queue);

/* Waits for room, and appends the value. Takes the option `from`. Fails with CLOSED if the queue is
 * closed. */
COORD_API coord_status coord_queue_put(coord_queue *queue, const coord_value *value,
                                       const coord_options *options);

/* Waits for an item, and removes it. Takes the option `from`. Fails with CLOSED once the queue is
 * closed and nothing is queued or leased, and with PEER_LOST if the item was lost with its writer's
 * host. */
COORD_API coord_status coord_queue_get(coord_queue *queue, const coord_options *options,
                                       coord_value **value);

/* Gives the number of items that are queued or leased. */
COORD_API coord_status coord_queue_size(coord_queue *queue, const coord_options *options,
                                        int64_t *size);

/* Closes the queue for everyone. Writers fail at once, and readers once it is empty. The caller
 * must still close the handle. */
COORD_API coord_status coord_queue_close(coord_queue *queue, const coord_options *options);

/* Takes an item as coord_queue_get does, but the queue keeps it until `ticket` is acknowledged. If
 * this worker ends first, the item returns to the front. */
COORD_API coord_status coord_queue_lease(coord_queue *queue, const coord_options *options,
                                         coord_value **value, int64_t *ticket);

/* These end a lease: the first removes the item, and the second returns it to the front of the
 * queue. They fail with NOT_FOUND if the lease has ended already. */
COORD_API coord_status coord_queue_ack(coord_queue *queue, int64_t ticket,
                                       const coord_options *options);
COORD_API coord_status coord_queue_release(coord_queue *queue, int64_t ticket,
                                           const coord_options *options);

/* Sets a key, which is a path such as "a/b". Takes the options `keep`, `ephemeral`, `ttl` and
 * `durable`. Fails with EXISTS if `keep` is set and the key is there, with LIMIT for a value of
 * over 64 MiB, and with INVALID for a durable key that is also ephemeral or has a ttl. This call,
 * and any other that changes a durable key, fails with IO if the disk does. */
COORD_API coord_status coord_store_put(coord_client *client, const char *key,
                                       const coord_value *value, const coord_options *options);

/* Gives the value of a key, or nil if there is none. */
COORD_API coord_status coord_store_get(coord_client *client, const char *key,
                                       const coord_options *options, coord_value **value);

/* Waits until the key has a value, and gives it. Takes the option `from`. */
COORD_API coord_status coord_store_wait(coord_client *client, const char *key,
                                        const coord_options *options, coord_value **value);

/* These add `delta` to the number under a key, for which a missing key is 0, and give the sum. They
 * fail with MISMATCH if the key holds no number, and with LIMIT if an integer would overflow. If
 * the key holds a float and `value` is not NULL, coord_store_add adds to it and then fails with
 * MISMATCH, because the sum is no integer. */
COORD_API coord_status coord_store_add(coord_client *client, const char *key, int64_t delta,
                                       const coord_options *options, int64_t *value);
COORD_API coord_status coord_store_add_float(coord_client *client, const char *key, double delta,
                                             const coord_options *options, double *value);

/* Sets the key to `replacement` if its value equals `expected` by content, and gives whether it
 * did. In both values nil stands for no key. */
COORD_API coord_status coord_store_cas(coord_client *client, const char *key,
                                       const coord_value *expected, const coord_value *replacement,
                                       const coord_options *options, bool *swapped);

/* Removes a key, and gives whether it was there. */
COORD_API coord_status coord_store_delete(coord_client *client, const char *key,
                                          const coord_options *options, bool *existed);

/* Gives a map from keys to values, for the key `prefix` and those below it. A prefix is made of
 * whole segments, and NULL covers all keys. */
COORD_API coord_status coord_store_list(coord_client *client, const char *prefix,
                                        const coord_options *options, coord_value **values);

/* Makes a watch on the key `prefix` and those below it, or with NULL on all keys. Later changes
 * queue up in the watch until coord_object_destroy is called on it. The caller closes the
 * handle. */
COORD_API coord_status coord_store_watch(coord_client *client, const char *prefix,
                                         const coord_options *options, coord_watch **watch);

/* Waits for the next change, and gives a list of the key and its new value, which is nil for a
 * removal. Fails with LIMIT if the watch has fallen 2^20 changes or 256 MiB behind. */
COORD_API coord_status coord_watch_next(coord_watch *watch, const coord_options *options,
                                        coord_value **change);

/* Opens a gossip among the workers of the caller's group. `mode` is "gala", "sync" or "push_sum".
 * `staleness` is not given if it is negative, and unbounded if it is INT64_MAX. Fails with INVALID
 * unless the caller is a worker of a group, with MISMATCH if the gossip is another group's, and
 * with CLOSED if the caller has left it. */
COORD_API coord_status coord_gossip_open(coord_client *client, const char *name, const char *mode,
                                         int64_t staleness, const coord_options *options,
                                         coord_gossip **gossip);

/* Averages the float tensors in `tensors` with those of the caller's neighbours, in place, and
 * gives whether it merged any. Fails with MISMATCH if a neighbour's tensors have another structure,
 * dtype or shape; with INVALID if there is no float tensor, or another mix of this gossip is under
 * way; and with CLOSED if the caller has left. */
COORD_API coord_status coord_gossip_mix(coord_gossip *gossip, const coord_value *tensors,
                                        const coord_options *options, bool *merged);

/* Gives the round that the caller's next merge is for. */
COORD_API coord_status coord_gossip_round(coord_gossip *gossip, int64_t *round);

/* Takes the caller out of the gossip, and its neighbours skip it from then on. The caller must
 * still close the handle. */
COORD_API coord_status coord_gossip_leave(coord_gossip *gossip, const coord_options *options);

/* A call that a handler has received. It is answered once, at once or later and from any thread. A
 * successful answer frees it, and so does closing its client. */
typedef struct coord_request coord_request;

/* A handler runs inside some call that waits or steps, with no lock held. It may call coord, but
 * not close its own client. `args` is valid until the request is answered. */
typedef void (*coord_handler)(coord_request *request, const coord_value *args, void *data);

/* Has `handler` answer the calls to `method`. `data` must be valid until the client is closed.
 * Fails with EXISTS if the method has a handler, and with INVALID for a name that begins with
 * "coord.". */
COORD_API coord_status coord_handle(coord_client *client, const char *method, coord_handler handler,
                                    void *data);

/* Returns the caller's name, as a string value that is valid until the request is answered. */
COORD_API const coord_value *coord_request_caller(const coord_request *request);

/* Answers the request with `value`, and frees the request. If this fails, as it does for an
 * incomplete value, the request is still to be answered. */
COORD_API coord_status coord_request_reply(coord_request *request, const coord_value *value);

/* Answers the request as coord_request_reply does, but makes its call fail with REMOTE and
 * `message`. */
COORD_API coord_status coord_request_fail(coord_request *request, const char *message);

/* Runs handlers until this worker is stopped, and then returns OK. From now on, a call to a method
 * that has no handler fails with NOT_FOUND and does not wait. */
COORD_API coord_status coord_serve(coord_client *client, const coord_options *options);

/* Calls a method of one worker, at most once, and gives the reply. It waits for a worker that has
 * yet to start or to register the method. Takes the option `more`. Fails with REMOTE if the handler
 * does, with NOT_FOUND if there is no such worker or method, and with PEER_LOST if the worker ends
 * first. A call that times out may still be carried out. */
COORD_API coord_status coord_call(coord_client *client, const char *worker, const char *method,
                                  const coord_value *args, const coord_options *options,
                                  coord_value **value);

/* Calls a method of each worker that `selector` chooses, and gives a list of maps with `worker`,
 * `ok`, and `value` or `error`, in the selector's order. A worker that fails or times out does not
 * fail the whole call. The option `each` gives workers arguments of their own. */
COORD_API coord_status coord_call_all(coord_client *client, const char *selector,
                                      const char *method, const coord_value *args,
                                      const coord_options *options, coord_value **replies);

/* Waits for `seconds`, and runs handlers meanwhile. */
COORD_API coord_status coord_sleep(coord_client *client, double seconds,
                                   const coord_options *options);

/* Records one point of the metric `name`. A negative `step` means that it has none. */
COORD_API coord_status coord_metric(coord_client *client, const char *name, double value,
                                    int64_t step);

/* Gives a sign of progress, which shows that this worker is not hung. It never waits, and is cheap
 * enough for an inner loop. */
COORD_API coord_status coord_progress(coord_client *client);

/* Sets this worker's result, which the run reports when the worker has ended. */
COORD_API coord_status coord_result(coord_client *client, const coord_value *value);

/* Says that this worker is ready, for a group with `ready = "call"`. */
COORD_API coord_status coord_ready(coord_client *client);

/* Makes this worker's end count as a failure, with `message` in the run's report. It does not end
 * the process. */
COORD_API coord_status coord_fail(coord_client *client, const char *message);

#endif
