/* Engines: the coordinator of a run, and the agent of a host. docs/embedding.md shows how an
 * application embeds one. An engine runs the application's handlers and callbacks, and its script,
 * only inside a call that waits or steps. */
#ifndef COORD_ENGINE_H
#define COORD_ENGINE_H

#include <coord/client.h>

typedef struct coord_engine coord_engine;
struct event_base;

typedef enum coord_transport {
  COORD_TRANSPORT_AUTO = 0, /* shared memory inside a host */
  COORD_TRANSPORT_TLS = 1   /* TLS on loopback, even inside a host */
} coord_transport;

typedef struct coord_engine_options {
  size_t size; /* sizeof(coord_engine_options) */
  coord_transport transport;
  const char *token_file; /* a coordinator with none makes up a token */
  const char *join;       /* a coordinator's address: the engine is an agent of that run */
  const char *listen;     /* HOST:PORT, or :PORT, where a coordinator takes other hosts' agents */
  const char *advertise;  /* this host, for others; by default as it listens or reaches `join` */
  double timeout;         /* how long an agent tries to join; 0 for 30 s */
} coord_engine_options;

/* Makes a coordinator, or with `join` an agent, for the caller to free. `options` may be NULL. An
 * agent takes over its process's SIGCHLD and children, so it needs a process of its own. Fails with
 * INVALID for an address or a token file that cannot be used, with DENIED for a wrong or missing
 * token, with TIMEOUT if the run cannot be joined in time, with STOPPED if an agent gets SIGTERM or
 * SIGINT while it tries, or with IO. */
COORD_API coord_status coord_engine_new(const coord_engine_options *options, coord_engine **engine);

/* Frees the engine with its client. A run that is still going is first interrupted and waited for,
 * and an agent kills every process below it. Fails with INVALID, and does nothing, inside a
 * callback, while another thread waits in a call on this engine, or if several workers share it. */
COORD_API coord_status coord_engine_free(coord_engine *engine);

/* Returns the engine's own client, which on a coordinator is "main". The engine frees it. */
COORD_API coord_client *coord_engine_client(coord_engine *engine);

/* Returns the engine behind any client, to step it or put it on a loop. It is valid until that
 * client is closed. */
COORD_API coord_engine *coord_client_engine(coord_client *client);

/* These return the address at which others reach the engine, and a file from which this user's
 * processes can read its token. The file is "" for a client's engine, and for an agent that was
 * given no token. Both are valid until the engine is freed. Loading a script changes the address to
 * that of the agent which keeps this host's shared memory. */
COORD_API const char *coord_engine_address(const coord_engine *engine);
COORD_API const char *coord_engine_token_file(const coord_engine *engine);

/* Does the work that is due, and waits at most `timeout` seconds for there to be some. Returns OK
 * also if there was none. */
COORD_API coord_status coord_engine_step(coord_engine *engine, double timeout);

/* Returns whether the engine's run is over or, for a client's engine, out of reach. Every operation
 * then fails. */
COORD_API bool coord_engine_ended(coord_engine *engine);

/* Waits for the end of the script's run. Returns OK if it completed, REMOTE with the cause as the
 * message if it failed, or STOPPED if it was interrupted. In all three cases `result`, unless it is
 * NULL, is given the content of result.json, which the caller frees; otherwise it is given NULL.
 * Fails with INVALID if there is no script, or when called from inside it. */
COORD_API coord_status coord_engine_run(coord_engine *engine, coord_value **result);

/* Gives a descriptor for the application's own loop to watch. Whenever it is readable, call
 * coord_engine_step with a timeout of 0. The engine owns it: do not read or close it. Fails with
 * INVALID in a simulation, with LIMIT if the process has no descriptor left, or with IO. */
COORD_API coord_status coord_engine_descriptor(coord_engine *engine, int *descriptor);

typedef void (*coord_engine_callback)(coord_engine *engine, void *data);

/* Has a libevent loop step the engine. Once the engine has ended, it leaves the loop and calls
 * `on_end`, which may be NULL, and which may free the engine. Attach, detach and free the engine on
 * the loop's thread, and before `base` is freed. Fails with EXISTS if the engine is on a loop
 * already, or as coord_engine_descriptor does. */
COORD_API coord_status coord_engine_attach(coord_engine *engine, struct event_base *base,
                                           coord_engine_callback on_end, void *data);

/* Takes the engine off its libevent loop, if it is on one, without calling `on_end`. */
COORD_API void coord_engine_detach(coord_engine *engine);

#endif
