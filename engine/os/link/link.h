/* What all kinds of link have in common.
 *
 * A kind of link is one `struct link_kind`, listed in kinds.c. The rest of the driver reaches it
 * only through that entry. A link that has been shut delivers nothing more, and its memory stays
 * valid until the next `links_sweep`. */
#ifndef OS_LINK_LINK_H
#define OS_LINK_LINK_H

#include "os/link/address.h"

struct os_link;
struct transport;

/* Where a node is to accept links. */
struct listening {
  bool local;          /* whether to listen on a Unix socket, under a random name */
  char host[HOST_MAX]; /* the name by which other hosts reach this one; "" for no TCP */
  const char *exactly; /* the HOST:PORT to bind, or NULL for a free port of `host` */
};

struct link_kind {
  /* The sizes of its own structs, which begin with `struct transport` and `struct os_link`. */
  size_t transport_size, link_size;

  /* Whether both ends see the same memory. */
  bool shared;

  /* Whether it is the kind to connect to this address with. */
  bool (*serves)(const char *address);

  /* Sets up the zeroed state, and the functions of the driver that only this kind has. */
  void (*open)(struct transport *transport);

  /* Opens the transport's `socket` and writes its address, if `listening` asks for this kind. */
  coord_status (*listen)(struct transport *transport, const struct listening *listening,
                         char address[ADDRESS_MAX]);

  /* Makes a link of a socket that has been accepted, or closes the socket. */
  void (*accept)(struct transport *transport, int socket);

  /* These are as in core/wire/driver.h. All but the first have a link with a socket. */
  coord_status (*connect)(struct transport *transport, const char *address, struct link **link);
  coord_status (*send)(struct os_link *link, const struct message *message);
  bool (*flushed)(struct os_link *link);

  /* Delivers what has arrived. Unless it is `thorough`, it may leave some for the next event. */
  void (*read)(struct os_link *link, bool thorough);

  /* Sends what the link has held back. See `link_hold`. */
  void (*release)(struct os_link *link);

  /* Frees what the kind has added to the link. */
  void (*free)(struct os_link *link);

  /* For a kind that puts links in the node's `polled` list. The first delivers what is in memory.
   * The second leaves the list and asks the peer for a wake-up, or returns false if there is
   * something to read. */
  void (*poll)(struct os_link *link);
  bool (*stop_polling)(struct os_link *link);

  /* The rest may be NULL. */

  /* Frees what the transport holds, after its last link has been freed. */
  void (*close)(struct transport *transport);

  /* Each of these does for one kind what the function `links_...` below does for all. */
  coord_status (*reach)(struct transport *transport, const char *address, double seconds,
                        bool retries, char own_host[HOST_MAX]);
  bool (*evict)(struct transport *transport);
  bool (*tend)(struct transport *transport);
  void (*disown)(struct transport *transport);
};

/* One node's state for one kind of link. */
struct transport {
  const struct link_kind *kind;
  struct os *os;
  struct list in_os;
  int socket; /* where it listens, or -1 */
  struct event *readable;
};

struct os_link {
  struct link link;
  const struct link_kind *kind;
  struct transport *transport;
  struct os *os;
  int socket; /* -1 if dialling failed, and the core has yet to hear of that */
  struct event *readable;
  struct list in_os, in_polled, in_holding;
  bool reading, closed, abrupt;
  struct timer deadline; /* this and the next two are for `link_end_at` */
  coord_status failure;
  char *reason;
};

/* Returns a zeroed link of the transport's kind, or NULL if memory has run out. In either case it
 * takes over the socket, which may be -1. */
struct os_link *link_new(struct transport *transport, int socket);

/* Tells the core, with the thread's message, that the link has ended: now, or at `when`. */
void link_end(struct os_link *link, coord_status status);
void link_end_at(struct os_link *link, coord_status status, int64_t when);

/* Closes the link without telling the core. */
void link_shut(struct os_link *link);

/* Notes that the link holds messages back. It is released before the node waits, and after the next
 * message that is sent without FLAG_MORE. */
static inline void link_hold(struct os_link *link) {
  if (!list_linked(&link->in_holding))
    list_append(&link->os->holding, &link->in_holding);
}

void links_release(struct os *os);

/* Called after each message is sent. `more` is its FLAG_MORE. */
static inline void links_release_unless(struct os *os, bool more) {
  if (!more && !os->dispatching && !list_empty(&os->holding))
    links_release(os);
}

/* Frees the links that have been shut. */
void links_sweep(struct os *os);

/* Returns the transport that connects to `address`. There is one for any text. */
struct transport *links_transport(struct os *os, const char *address);

/* Waits for a connection to another host, as `socket_reach` does, and keeps it for the next link.
 * Sets `own_host` and the node's `hub_host` to the hosts at its two ends. */
coord_status links_reach(struct os *os, const char *address, double seconds, bool retries,
                         char own_host[HOST_MAX]);

/* Shuts the oldest accepted link that has not yet authenticated. Returns whether there was one. */
bool links_evict(struct os *os);

/* For use outside the loop: continues handshakes and writes, and checks for stalls, but reads no
 * message. Returns whether a handshake has finished. */
bool links_tend(struct os *os);

/* In a forked child, closes its copies of the sockets that would keep a connection open. */
void links_disown(struct os *os);

/* Frees every link and every transport. */
void links_close(struct os *os);

#endif
