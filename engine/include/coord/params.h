/* Parameter tables, for C. docs/parameters.md says what each call guarantees. The conventions and
 * errors of <coord/objects.h> hold here too.
 *
 * A call that needs a server fails with PEER_LOST if that server has ended, or has been replaced
 * and lacks its rows. A push, pull or pushpull fails with INVALID unless its keys are a u64 tensor;
 * with MISMATCH if keys, values and lengths do not fit each other or the table; and with LIMIT if 4
 * GiB of this worker's requests are unanswered. */
#ifndef COORD_PARAMS_H
#define COORD_PARAMS_H

#include <coord/objects.h>

typedef coord_object coord_params;

/* The options of a table. A NULL, a width of 0 or a negative staleness is not given. */
typedef struct coord_params_spec {
  size_t size;
  const char *servers, *clients; /* selectors */
  int64_t width;
  int64_t staleness; /* INT64_MAX is unbounded */
  const char *dtype; /* "f32" and so on */
  bool ragged;       /* each key has a length of its own */
} coord_params_spec;

#define COORD_PARAMS_SPEC_INIT                                                                     \
  { sizeof(coord_params_spec), NULL, NULL, 0, -1, NULL, 0 }

/* Opens a table. The first open that gives `servers` creates it. One without them, or with a NULL
 * `spec`, waits for that. */
COORD_API coord_status coord_params_open(coord_client *client, const char *name,
                                         const coord_params_spec *spec,
                                         const coord_options *options, coord_params **params);

/* The arguments of a push or a pull. The tensors are copied before the call returns, also if it is
 * asynchronous. */
typedef struct coord_params_request {
  const coord_tensor *keys;    /* u64 */
  const coord_tensor *values;  /* for a push */
  const coord_tensor *lengths; /* for a push to a ragged table: i64, one for each key */
  int64_t priority;            /* a server takes higher ones first */
} coord_params_request;

/* Sends the request's values to the servers of its keys, and completes once each has applied its
 * share. Fails with REMOTE if a server's update function does. */
COORD_API coord_status coord_params_push(coord_params *params, coord_params_request request,
                                         const coord_options *options);

/* Gives the values of the keys, in their order, once the slowest clock is within the table's
 * staleness. A missing key reads as zeros. The caller frees both tensors, and `lengths` is NULL
 * unless the table is ragged. With the option `into` it fills that tensor instead. It then fails
 * with MISMATCH if `into` does not fit, and with INVALID if the table is ragged. */
COORD_API coord_status coord_params_pull(coord_params *params, coord_params_request request,
                                         const coord_options *options, coord_tensor **values,
                                         coord_tensor **lengths);

/* Pushes and then pulls the same keys, in one round trip. */
COORD_API coord_status coord_params_pushpull(coord_params *params, coord_params_request request,
                                             const coord_options *options, coord_tensor **values,
                                             coord_tensor **lengths);

/* Gives the tensors of an asynchronous pull or pushpull, which the caller frees. Returns the
 * operation's failure if it had one, and INVALID if it is not complete. */
COORD_API coord_status coord_params_pulled(const coord_op *op, coord_tensor **values,
                                           coord_tensor **lengths);

/* Waits until the caller's earlier pushes are applied, advances its clock by one, and gives the new
 * clock. Fails with INVALID if the caller is not one of the table's clients, or has left. */
COORD_API coord_status coord_params_clock(coord_params *params, const coord_options *options,
                                          int64_t *clock);

/* Takes this client's clock out of the table, so that no pull waits for it any longer. */
COORD_API coord_status coord_params_leave(coord_params *params, const coord_options *options);

/* Writes a snapshot of the whole table to the file `path`, and gives the number of keys. The file
 * appears whole or not at all. Fails with IO if it cannot be written. */
COORD_API coord_status coord_params_save(coord_params *params, const char *path,
                                         const coord_options *options, int64_t *keys);

/* Replaces the table's rows with the snapshot at `path`, and gives the number of keys. Fails with
 * NOT_FOUND if there is no such file, with IO if it cannot be read, with INVALID if it is damaged
 * or no snapshot, and with MISMATCH if it has another dtype or width, or a newer version. A bad
 * file leaves the table as it was. */
COORD_API coord_status coord_params_load(coord_params *params, const char *path,
                                         const coord_options *options, int64_t *keys);

/* A server's share of one push: each key once, with the sum of what was pushed for it. The tensors
 * are borrowed for the length of the function's call. */
typedef struct coord_params_batch {
  const coord_tensor *keys;
  coord_tensor *stored; /* to be changed: the table takes it afterwards */
  const coord_tensor *pushed;
  const coord_tensor *lengths; /* NULL unless the table is ragged */
} coord_params_batch;

/* An update function. It returns NULL on success. Otherwise it returns a message, which coord
 * copies: the push then fails with REMOTE, and this share is not stored. */
typedef const char *(*coord_params_function)(const coord_params_batch *batch, void *data);

/* What a push does. A number that is NAN is not given. */
typedef struct coord_params_rule {
  size_t size;
  const char *update; /* "add" if NULL; "assign", "sgd" or "adam" */
  double lr, beta1, beta2, eps;
  coord_params_function function; /* in the place of `update` */
  void *data;
  bool fresh; /* a replacement that has loaded nothing starts from zeros, and does not refuse */
} coord_params_rule;

#define COORD_PARAMS_RULE_INIT                                                                     \
  { sizeof(coord_params_rule), NULL, NAN, NAN, NAN, NAN, NULL, NULL, 0 }

/* Answers pushes and pulls until this worker is stopped, or the table is destroyed. `rule` may be
 * NULL. A rule's function runs in the calling thread, so with one the option `async` is INVALID.
 * Fails with INVALID if the caller is not one of the servers, and with EXISTS if it is serving the
 * table already. */
COORD_API coord_status coord_params_serve(coord_params *params, const coord_params_rule *rule,
                                          const coord_options *options);

#endif
