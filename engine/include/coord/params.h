/* Parameter tables, for C. docs/parameters.md says what each call does and guarantees.
 * The conventions are those of <coord/objects.h>. */
#ifndef COORD_PARAMS_H
#define COORD_PARAMS_H

#include <coord/objects.h>

typedef coord_object coord_params;

/* What an open says of the table. A NULL, a width of 0 or a negative staleness is not given. */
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

/* With a NULL `spec` it waits for the table to be created. */
COORD_API coord_status coord_params_open(coord_client *client, const char *name,
                                         const coord_params_spec *spec,
                                         const coord_options *options, coord_params **params);

/* The tensors are read before the call returns, also if it is asynchronous. */
typedef struct coord_params_request {
  const coord_tensor *keys;    /* u64 */
  const coord_tensor *values;  /* for a push */
  const coord_tensor *lengths; /* for a push to a ragged table: i64, one for each key */
  int64_t priority;            /* a server takes higher ones first */
} coord_params_request;

/* Tensors that are returned are the caller's, to free; `lengths` is NULL unless the table is
 * ragged. Pulls take the option `into`. */
COORD_API coord_status coord_params_push(coord_params *params, coord_params_request request,
                                         const coord_options *options);
COORD_API coord_status coord_params_pull(coord_params *params, coord_params_request request,
                                         const coord_options *options, coord_tensor **values,
                                         coord_tensor **lengths);
COORD_API coord_status coord_params_pushpull(coord_params *params, coord_params_request request,
                                             const coord_options *options, coord_tensor **values,
                                             coord_tensor **lengths);

/* The results of an asynchronous pull or pushpull that is complete. */
COORD_API coord_status coord_params_pulled(const coord_op *op, coord_tensor **values,
                                           coord_tensor **lengths);

COORD_API coord_status coord_params_clock(coord_params *params, const coord_options *options,
                                          int64_t *clock);
COORD_API coord_status coord_params_leave(coord_params *params, const coord_options *options);

/* `keys` receives how many were saved or loaded. */
COORD_API coord_status coord_params_save(coord_params *params, const char *path,
                                         const coord_options *options, int64_t *keys);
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

/* Returns NULL; or a message, with which the push fails as REMOTE and this share is not stored. */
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

/* Answers pushes and pulls until this worker is stopped, or the table is destroyed. A function runs
 * in the calling thread, so with one the call cannot be asynchronous. `rule` may be NULL. */
COORD_API coord_status coord_params_serve(coord_params *params, const coord_params_rule *rule,
                                          const coord_options *options);

#endif
