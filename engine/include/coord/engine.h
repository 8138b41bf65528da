/* Engines: the coordinator of a run, and the agent of a host. An engine does its work only inside
 * a call into coord. */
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

/* A coordinator, or with `join` an agent. An agent takes over its process's SIGCHLD and children,
 * so it wants a process of its own. Fails with INVALID, LIMIT, DENIED, TIMEOUT or IO. */
COORD_API coord_status coord_engine_new(const coord_engine_options *options, coord_engine **engine);

/* A run that is still going is interrupted first, and waited for; an agent kills every process
 * below it. INVALID, with no effect, inside a callback or while another thread waits in a call. */
COORD_API coord_status coord_engine_free(coord_engine *engine);

/* The engine's own client, which it frees: "main" on a coordinator. */
COORD_API coord_client *coord_engine_client(coord_engine *engine);

/* The engine that any client has, to step it or put it on a loop. It ends with that client. */
COORD_API coord_engine *coord_client_engine(coord_client *client);

/* Where others reach it, and a file from which this user's processes can read its token. Loading a
 * script changes the address, to that of the agent which keeps this host's shared memory. */
COORD_API const char *coord_engine_address(const coord_engine *engine);
COORD_API const char *coord_engine_token_file(const coord_engine *engine);

/* Does the work that is due, waiting at most `timeout` seconds for there to be some. */
COORD_API coord_status coord_engine_step(coord_engine *engine, double timeout);

/* Whether its run is over, or for a client out of reach. Every operation then fails. */
COORD_API bool coord_engine_ended(coord_engine *engine);

/* Waits for the end of the script's run, and says how that was: OK if it completed, REMOTE if it
 * failed, with the cause as the message, or STOPPED if it was interrupted. In all three cases
 * `result` is given what result.json holds, to be freed; otherwise NULL. INVALID with no script. */
COORD_API coord_status coord_engine_run(coord_engine *engine, coord_value **result);

/* A descriptor for a host's loop to watch: while it is readable, step with a timeout of 0. */
COORD_API coord_status coord_engine_descriptor(coord_engine *engine, int *descriptor);

typedef void (*coord_engine_callback)(coord_engine *engine, void *data);

/* Has a libevent loop do the stepping. Once the engine has ended it leaves the loop and calls
 * `on_end`, which may be NULL, and may free it. Attach, detach and free it on the loop's thread,
 * and before the base is freed. EXISTS if it is on a loop. */
COORD_API coord_status coord_engine_attach(coord_engine *engine, struct event_base *base,
                                           coord_engine_callback on_end, void *data);
COORD_API void coord_engine_detach(coord_engine *engine);

#endif
