/* All that the core needs of the world. The core calls these, and a driver calls the functions
 * that node/node.h, node/channel/channel.h, node/agent.h and primitives/store/store.h mark as its
 * own. Only `drain`, `take_callers` and `open_storage` call back. */
#ifndef CORE_WIRE_DRIVER_H
#define CORE_WIRE_DRIVER_H

#include "core/wire/message.h"

/* The core's part of a connection that keeps order. The driver allocates it, zeroed, and keeps it
 * valid until the core has returned from the call in which it ended.
 *
 * One that is not shared only carries a channel, which has a link of its own for the rest of the
 * core to see. */
struct link {
  struct list in_peer;
  uint64_t peer;  /* the node at the other end; 0 until that is known */
  int64_t launch; /* on an agent: the launch that the peer belongs to */
  bool shared;    /* set by the driver: both ends see the same blobs */
  bool heard;     /* set by the driver whenever bytes arrive */
  bool continued; /* set by the driver: the peer has called `take_backlog`, and found something */
  bool outgoing, greeted, broken, handed_over;
  const char *why_broken; /* NULL for want of memory */
  struct channel *channel;
  const char *address; /* set by the driver, or NULL: where it has led, with no name to look up */
};

/* A link ends with PEER_LOST and this reason if the peer's system has closed it in order; with
 * NOT_FOUND if nobody listens; and with IO if the network has failed it. */
#define LINK_CLOSED "its link has closed"

/* Frames where they lie, for links that have such a place. None of these calls back. */
struct in_place {
  /* Room for a frame, which must then be the next that is sent if it is published; or NULL. */
  char *(*reserve)(struct link *link, uint32_t size);
  void (*publish)(struct link *link, uint32_t size);

  /* The size of the next frame: 0 if none has come, and 1 if the link is not to be read so. */
  uint32_t (*peek)(struct link *link, const char **frame);
  void (*consume)(struct link *link, uint32_t size);
};

struct driver {
  /* Where this node accepts links; "" if it does not. After a space, where other hosts are to
   * reach it, if that is elsewhere. */
  const char *address;

  /* Whether the peers of shared links are other processes, which may open this one's GPU memory,
   * and other links take a message whose first value is on a GPU. */
  bool shares_devices;

  /* If it is not 0: a part of a blob this large arrives over any link still lying in that blob. */
  uint64_t uncopied_size;

  /* A number that no other node's is near. The core counts it up to name its channels. */
  uint64_t nonce;

  const struct files *files;       /* see files.h */
  const struct in_place *in_place; /* NULL in the simulator */

  /* Nanoseconds on a clock that never goes back. */
  int64_t (*now)(struct driver *driver);

  /* How many threads the process has, or 0 if that is not known. May be NULL. */
  unsigned (*count_threads)(void);

  /* A link that takes messages at once. A failure may also come later, as the link's end. */
  coord_status (*connect)(struct driver *driver, const char *address, struct link **link);

  /* The same for a link that is not shared, but it takes messages only after `channel_connected`.
   */
  coord_status (*redial)(struct driver *driver, const char *address, struct link **link);

  /* Whether the host at the other end of such a link acknowledges what is sent to it, which it does
   * whatever the process there is doing. `round_trip` is set if that time is known. */
  bool (*answers)(struct driver *driver, struct link *link, int64_t *round_trip);

  /* Takes a snapshot of the message. On a link that is broken it succeeds, to no effect. */
  coord_status (*send)(struct driver *driver, struct link *link, const struct message *message);

  /* The same for a link that is not shared, and a frame with nothing attached that is encoded
   * already. `more` is its FLAG_MORE. May be NULL. */
  coord_status (*send_frame)(struct driver *driver, struct link *link, const char *frame,
                             bool more);

  /* Delivers, now, whatever has arrived on the link, and its end if that has come. */
  void (*drain)(struct driver *driver, struct link *link);

  /* Takes the shared links that have been made to this node, and delivers their hellos. */
  void (*take_callers)(struct driver *driver);

  /* Whether all that was sent on the link has reached the peer's host. */
  bool (*flushed)(struct driver *driver, struct link *link);

  /* Moves the owned messages that a shared link has had no room for into `messages`. */
  void (*take_backlog)(struct driver *driver, struct link *link, struct list *messages);

  /* Ends a link; the core hears no more of it. The peer takes an `abrupt` end for the network's. */
  void (*close)(struct driver *driver, struct link *link, bool abrupt);

  /* Memory that a link can pass on with no copy; with `shared`, to be written by both ends. */
  coord_status (*allocate)(struct driver *driver, uint64_t size, bool shared, struct blob **blob);

  /* Says that fresh memory is about to be filled, and read at random. May be NULL. */
  void (*expect_random_use)(void *data, size_t size);

  /* Completes `op` when the descriptor is ready, and sets how it is withdrawn. */
  coord_status (*poll)(struct driver *driver, coord_op *op, int descriptor, bool writable);

  /* For a hub. Takes durable keys from the file at `path`, through `store_load`. */
  coord_status (*open_storage)(struct driver *driver, const char *path);

  /* Saves a durable key, or with no value removes it; then calls `store_saved`. */
  coord_status (*save)(struct driver *driver, const char *key, size_t size,
                       const coord_value *value);

  /* Takes a batch of client/trace.h's, for a simulation that is traced; otherwise NULL. */
  void (*record)(struct driver *driver, const void *batch, size_t size);

  /* The rest is for an agent. */

  /* Lets the peer of a shared link use the host's memory. */
  coord_status (*admit)(struct driver *driver, struct link *link);

  /* Starts the process that the map `command` describes: `argv`, `env` and `cwd`. */
  coord_status (*spawn)(struct driver *driver, int64_t launch, const coord_value *command,
                        int64_t *pid);
  void (*signal)(struct driver *driver, int64_t launch, int number, bool tree);

  /* Stops or resumes reading the output of processes. */
  void (*throttle)(struct driver *driver, bool paused);
};

#endif
