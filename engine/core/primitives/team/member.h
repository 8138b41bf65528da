/* One member's state in one epoch, shared by the files of this folder. */
#ifndef CORE_PRIMITIVES_TEAM_MEMBER_H
#define CORE_PRIMITIVES_TEAM_MEMBER_H

#include "core/client/client.h"
#include "core/primitives/team/hierarchy.h"
#include "core/primitives/team/payload.h"
#include "core/primitives/team/wire.h"
#include "tensor/reduce.h"

enum region_use { FOR_COLLECTIVES, FOR_P2P, REGION_USES };

/* Bytes that have come for a step of a collective. */
struct piece {
  struct list node;
  uint64_t tag, signature;
  const char *data;
  uint64_t size;
  struct blob *blob;
  bool
      lent; /* it is on the stack of `team_receive`, and need not be copied if it is used at once */
};

/* What a send brings. Until a recv takes it, it is stashed. */
struct p2p_message {
  struct list node;
  uint64_t signature, size, filled;
  coord_value outline;
  char *stash;
  coord_value listed; /* in place of the stash, if it came whole */
  bool open, unwanted;
};

/* Sends to a peer, and from it. */
struct p2p {
  struct list sends, recvs, unexpected;
  struct blob *region;
  unsigned next_slot, unheard; /* marked parts that have not been heard of */
  uint64_t unmarked_bytes, signature;

  struct p2p_message incoming;
  struct call *taker; /* the recv that it goes straight into */
  uint64_t unexpected_bytes;
  unsigned owed; /* marked parts that have not been answered */
  bool used, heard, farewell;

  int64_t sent, arrived; /* whole sends */
  bool failed;           /* a send or a recv has raised that the peer is lost */
};

/* Another member that this one exchanges messages with; or itself. */
struct team_peer {
  struct entry entry;
  uint32_t rank, worker;
  uint64_t node; /* 0 until it is known */
  char *address; /* until it has been dialled */
  uint8_t flags;
  bool reached, near;
  bool confirmed; /* it is known to have had a message, so the link is made */
  bool cut;
  int64_t sent, received; /* messages */
  bool offered[REGION_USES];
  struct blob *regions[REGION_USES]; /* its own */
  struct list pieces;
  unsigned unheard; /* marked pieces */
  struct p2p p2p;
};

/* An operation that is under way. */
struct call {
  struct list in_team, in_turn;
  coord_op *op;
  struct team *team;
  struct team_peer *peer; /* for a send or a recv */
  int64_t number;         /* of a collective */
  enum reduce_op reduction;
  uint32_t root;
  uint64_t signature, sent;
  bool begun, seen, cut_told;
  bool whole; /* a send that went as one value */
  coord_status withdrawal;
  int64_t doubted_until; /* the hub's verdict is in the operation's `result` */
  struct payload *own;   /* what an allgather was given; only its outline is wanted */
  struct payload payload;
};

/* Where a collective that stays on the GPUs has come to. */
struct gpu_collective {
  bool chosen, sent;
  uint64_t offset, step;
};

/* Where the first collective is in its agreement. */
struct agreement {
  enum { STAGE_NONE, STAGE_AGREEING, STAGE_BULK, STAGE_SETTLING } stage;
  unsigned level;
  bool sent, carries, describing;
  uint64_t signature; /* 0 once two have differed */
  const char *data;
  uint64_t size;
  struct gpu_collective gpu_collective;
  struct bytes buffers[2];
  unsigned next_buffer;
};

/* A handle's state. It still answers with its rank and size once its team is gone. */
struct team_handle {
  uint32_t rank, size;

  /* elastic/client.c */
  int64_t step_timeout;        /* 0 unless the team is elastic */
  uint64_t epoch;              /* of its latest step; 0 before the first */
  coord_value members, behind; /* in that step */
  uint64_t described;          /* the signature of the state whose outline the hub has */
  bool is_beginning, is_in_step, has_left;
  struct timer heartbeat;
};

static inline struct team_handle *handle_of(const coord_object *object) {
  return (void *)object->state;
}

struct team {
  struct entry entry, by_object;
  uint64_t epoch, object; /* `object` is 0 until this member has opened it */
  coord_client *client;
  uint32_t rank, size;
  struct table peers;
  struct team_peer *recent; /* the last one looked up */
  struct list calls, collectives;
  struct call *spare;
  struct last_seen given, filled; /* by the fast path */
  struct timer review;
  bool review_due; /* within a moment */

  int64_t called, finished, reported;
  struct hierarchy *tree, *lanes; /* once the address table has come */
  bool one_host;
  bool sent_ahead;  /* the fast path has sent the first pieces of the next collective */
  unsigned unheard; /* of all peers */
  struct agreement agreement;
  struct pipeline *pipeline;

  struct message failure; /* what further collectives fail with, if it has a status */
  bool known_broken;      /* an error has said so, which stands for all the sends that are lost */
  const char *ended;      /* why it can no longer be used */
  struct message loss; /* of a send, if it has a status: the next send, recv or leave raises it */
  bool is_elastic;
  bool has_failed; /* a call has, so an elastic team's step cannot be committed */
};

static inline struct node *team_node(const struct team *team) {
  return team->client->endpoint->node;
}

/* peer.c */

/* The first gives NULL for a peer that the second would make. */
struct team_peer *peer_known(struct team *team, int64_t rank);
coord_status peer_find(struct team *team, uint32_t rank, struct team_peer **peer);
void peers_free(struct team *team);

/* Reads an address table. The results borrow from it, and `rows` may be at any alignment. */
coord_status address_table_read(const coord_value *address_table, coord_item *rows,
                                coord_item *addresses);
coord_status peer_at(struct team *team, const struct member_address *row,
                     const coord_item *addresses, struct team_peer **peer);

/* Makes sure of a link, after which `near` is known. */
coord_status peer_reach(struct team *team, struct team_peer *peer);

/* Sends the words of `message` with `size` bytes, which lie in `region` if that is not NULL. */
coord_status peer_send(struct team *team, struct team_peer *peer, struct message *message,
                       const char *data, uint64_t size, struct blob *region);

/* The same for bytes that stay as they are until `link_copy_pending`, to a peer that is not near.
 */
coord_status peer_send_uncopied(struct team *team, struct team_peer *peer, struct message *message,
                                const char *data, uint64_t size);

/* Sends a message whose value[0] has tensors of the call, which may be read in place until the call
 * ends. */
coord_status peer_send_tensors(struct call *call, struct team_peer *peer, struct message *message);

/* Sends what carries no bytes, and must not be lost. */
void peer_tell(struct team *team, struct team_peer *peer, enum wire_kind kind, int64_t tag);

/* Finds the bytes of a message that has come. */
coord_status peer_unwrap(struct team_peer *peer, const struct message *message,
                         struct piece *piece);

coord_status piece_send(struct team *team, struct team_peer *peer, uint64_t tag, const char *data,
                        uint64_t size, struct blob *region);
coord_status piece_keep(const struct piece *lent, struct list *list);

/* Finds the pieces with `tag` from the first `count` of a subgroup, but for this member. Returns
 * false if some have yet to come. */
bool pieces_find(struct call *call, const struct level *level, uint32_t count, uint64_t tag,
                 struct piece *pieces[SUBGROUP_MOST]);
void pieces_free(struct piece *pieces[SUBGROUP_MOST]);

enum { STEP_RISING, STEP_FALLING, STEPS_OF_A_PASS };

enum { STEP_BITS = 48 };

static inline uint64_t tag_at(int64_t number, uint64_t step) {
  return (uint64_t)number << STEP_BITS | step;
}

static inline uint64_t tag_of(const struct call *call, uint64_t step) {
  return tag_at(call->number, step);
}

/* call.c */

/* Makes the operation's call, and takes its tensors. */
coord_status call_new(struct team *team, coord_op *op, const coord_value *tensors, bool written,
                      struct call **call);

/* `payload_stage`, for the call's tensors. */
coord_status call_stage(struct call *call, uint64_t start, uint64_t end, bool written);

/* The call cannot go on until `peer` sends something; with NULL, until the address table has come.
 */
void call_blocked(struct call *call, const struct team_peer *peer);

/* Completes the call. A collective that fails in any other way than MISMATCH breaks the team. */
void call_end(struct call *call, coord_status status);

/* Delivers the hub's verdict on the calls to a peer, if nothing more can come from it. */
void calls_reconsider(struct team_peer *peer);

/* Sends the hub a note. `more`, which may be NULL, has its name and its NOTE_COUNTS. */
void team_note(struct team *team, enum team_note kind, int64_t number, const struct message *more);

/* collective.c */

static inline uint64_t collective_signature(uint64_t of_payload, enum opcode code,
                                            enum reduce_op reduction, uint32_t root) {
  return signature_with(of_payload, (uint64_t)root << 16 | (uint64_t)reduction << 8 | code) | 1;
}

/* False if there is none of that name. */
bool reduction_named(const coord_arg *name, enum reduce_op *reduction);

coord_status collective_begin(struct team *team, coord_op *op, const coord_arg *args);
coord_status collectives_take_address_table(struct team *team, const coord_value *address_table);
void collectives_advance(struct team *team);
void collectives_free(struct team *team);

/* pipeline.c */

coord_status pipeline_begin(struct call *call);
coord_status pipeline_advance(struct call *call, bool *finished);
void pipeline_free(struct pipeline *pipeline);

/* gpu_collective.c */

/* Whether this member would have the collective stay on the GPUs. It does if all would. */
bool gpu_collective_suits(struct call *call);
coord_status gpu_collective_advance(struct call *call, bool *finished);

/* `team_destination`, for a piece. */
enum readiness gpu_collective_destination(const struct team *team, const struct message *piece,
                                          coord_op **op, coord_value *list);

/* p2p.c */

coord_status p2p_begin(struct team *team, coord_op *op, const coord_arg *args);
coord_status p2p_receive(struct team *team, struct team_peer *peer, const struct message *message);
void p2p_advance(struct team *team, struct team_peer *peer);

/* `team_destination`, for a send that goes whole. */
enum readiness p2p_destination(const struct team_peer *peer, const struct message *send,
                               coord_op **op, coord_value *list);

/* Whether a small send would go with no outline, and be complete at once. */
bool p2p_takes_at_once(const struct team_peer *peer, uint64_t signature);

/* Whether a small part that puts `load` bytes on the link is to be marked; and the accounting for a
 * part that has been sent. */
bool p2p_marks(const struct team_peer *peer, uint64_t load);
void p2p_count_part(struct p2p *p2p, uint64_t load, bool marked);

/* The accounting for a whole send that has been taken straight off its link. */
void p2p_count_taken(struct team *team, struct team_peer *peer, bool marked);

/* The call is ending, whether or not it has done its work. */
void p2p_release(struct call *call);

/* Whether all of a send has been handed to the link. */
static inline bool p2p_sent(const struct call *call) {
  return call->op->code == OP_TEAM_SEND && call->begun && call->sent == call->payload.size;
}

/* For NOTE_LEFT. */
struct send_count p2p_count(const struct team_peer *peer);

void p2p_free(struct p2p *p2p);

/* team.c */

/* NULL if the team has been destroyed. */
struct team *team_of(const coord_object *handle);

/* Makes the handle's calls those of that epoch; or of none, if it has been disbanded. */
coord_status team_enter(coord_object *handle, uint64_t epoch, uint32_t rank, uint32_t size);

/* Does nothing if the epoch has been disbanded. */
void team_leave_epoch(coord_client *client, uint64_t epoch);

/* INVALID unless the team has that rank. */
coord_status team_check_rank(const struct team *team, const coord_op *op, int64_t rank);

#endif
