/* MSG_IPC: how a value's GPU tensors pass between two processes of a host.
 *
 * The exporter sends an *offer*, which says where in its memory each tensor lies. The importer
 * waits for the offer's event, copies the tensors to where they are wanted, and delivers the
 * message. Neither ever blocks for the other.
 *
 *     exporter                           importer
 *     an offer                     ->
 *                                  <-    TAKEN; or REFUSED, if it cannot use the memory
 *     STAGED, or another offer     ->    in place of one that was refused or revoked
 *     CLOSE, of an idle allocation ->
 *                                  <-    CLOSED: the allocation may now be freed
 *
 * What follows an offer on its link waits for it, so order is kept. An exporter stays until its
 * offers are taken; if it is killed, they and all behind them are lost with its link.
 *
 * An offer may be *borrowed*: it names the caller's own tensors, and not a snapshot. If the caller
 * could write them before it is taken, the exporter revokes it and sends a snapshot in its place.
 * One word in shared memory decides which came first, so a copy that counts saw no write.
 *
 * An offer is the message itself with the type MSG_IPC, the bundle's rest as value[0], and a
 * `struct offer` as its value IPC_OFFER. The other messages have no such value. */
#ifndef CORE_GPU_OFFER_H
#define CORE_GPU_OFFER_H

#include "core/node/node.h"
#include "tensor/bundle.h"

enum { IPC_OFFER = 2 };

/* The words of those others: the subject is an offer or an allocation, and the path of IPC_TAKEN is
 * the coord_path that it took. */
enum { IPC_KIND, IPC_SUBJECT, IPC_PATH };
enum ipc_kind { IPC_TAKEN, IPC_REFUSED, IPC_CLOSED, IPC_STAGED, IPC_CLOSE };

enum offer_state { OFFER_OPEN, OFFER_TAKEN, OFFER_REVOKED };

/* The offers that one process has under way to another. */
enum { MOST_OFFERS = 64 };

/* It is followed by a `struct gpu_tensor` for each tensor, and then a `struct source` for each. */
struct offer {
  _Atomic uint64_t state; /* of one that is borrowed, which lies in shared memory */
  uint64_t type;          /* the message's own */
  uint64_t id, replaces;
  uint64_t borrowed, count;
  uint64_t event; /* 0 if the tensors are ready */
  struct handle event_handle;
  char uuid[UUID_BYTES];
};

/* A tensor lies `offset` bytes into an allocation, which the exporter has at `address`. */
struct source {
  uint64_t allocation, address, size, offset;
  uint64_t foreign; /* the allocation is not coord's, and may be freed with no CLOSE */
  struct handle handle;
};

static inline uint64_t offer_size(uint64_t count) {
  return sizeof(struct offer) + count * (sizeof(struct gpu_tensor) + sizeof(struct source));
}

static inline struct gpu_tensor *offer_tensors(struct offer *offer) {
  return (struct gpu_tensor *)(void *)(offer + 1);
}

static inline struct source *offer_sources(struct offer *offer) {
  return (struct source *)(void *)(offer_tensors(offer) + offer->count);
}

/* Returns false if the other side has come first. */
static inline bool offer_settle(struct offer *offer, enum offer_state outcome) {
  return atomic_compare_exchange_strong(&offer->state, &(uint64_t){OFFER_OPEN}, outcome);
}

/* Keeps the driver awake for the answer, since waking from a sleep is slow compared with a GPU's
 * copy. */
static inline void ipc_stay_awake(struct node *node) {
  node->awake_until = node_now(node) + MILLISECOND / 2;
}

static inline void ipc_tell(struct node *node, uint64_t peer, enum ipc_kind kind, uint64_t subject,
                            int64_t path) {
  node_tell(node,
            &(struct message){
                .type = MSG_IPC,
                .flags = FLAG_DIRECT,
                .to = peer,
                .word = {[IPC_KIND] = kind, [IPC_SUBJECT] = (int64_t)subject, [IPC_PATH] = path}});
}

/* Packs a value in host memory that a link can pass on. */
coord_status gpu_stage(struct node *node, coord_value *to, const coord_value *from);

/* Starts the timer that closes and frees idle GPU memory. */
void gpu_sweep_soon(struct node *node);

#endif
