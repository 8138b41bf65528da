/* An object store keeps the bulk objects of one host: see refs.h. Each agent has one, and so has
 * the hub, for what `main` reads and writes.
 *
 * It fetches a bulk object by asking its source for *buckets*, a few ahead, and answers those who
 * ask it as soon as it has the bucket. Replies for the host's readers wait here until the bulk
 * object is whole, so a reader gets all of a value or none, and nothing waits for a reader.
 *
 *     MSG_FETCH    from the hub: get the object from that source, whose address is the name; or
 *                  here it is, in value[0]
 *     MSG_WANT     the bucket at that offset; with a negative one, only a sign of life
 *     MSG_BUCKET   the answer, in value[0]
 *     MSG_FETCHED  to the hub: how the fetch has gone
 *     MSG_DROP     from the hub: replies that still wait fail with its status and name
 *     MSG_RECALL   from the hub: the reply to a reader's request `id` fails with its status, if it
 *                  waits for a fetch that makes no progress */
#ifndef CORE_BULK_OBJECT_STORE_H
#define CORE_BULK_OBJECT_STORE_H

#include "core/node/node.h"
#include "core/wire/frame.h"

enum { BUCKET_BYTES = 1 << 20 };

/* Words of those messages. */
enum {
  BULK_ID,
  BULK_SIZE = 1,
  BULK_OFFSET = 1,
  BULK_OUTCOME = 1,
  BULK_LOST = 1, /* for good */
  BULK_SOURCE,
  BULK_RELAYED /* the source is not the origin, so there is another to turn to */
};

enum { RECALL_READER };

enum fetch_outcome { FETCH_DONE, FETCH_FAILED, FETCH_STUCK, FETCH_OUT_OF_REACH };

/* Words of a put with FLAG_REF. A reply with it has the bulk object in the same word. */
enum { PUT_SIZE = 2, PUT_OBJECT };

static inline bool is_put(const struct message *message) {
  return message->type == OP_BUFFER_PUT || message->type == OP_QUEUE_PUT;
}

static inline bool is_for_object_store(const struct message *message) {
  return is_put(message) && message->value[0].size > INLINE_MAX;
}

/* A number that no other bulk object of the run has. */
static inline int64_t bulk_object_id(struct node *node) {
  return (int64_t)((uint64_t)host_of(node->id) << 40 | ++node->bulk_objects_made);
}

/* Exchanges the value of a put that is passing for a bulk object's number. */
coord_status object_store_keep(struct node *node, struct message *put);

/* Passes a reply with FLAG_REF on to its reader, once the bulk object is whole. */
void object_store_deliver(struct node *node, const struct message *reply);

/* Fails a reply instead. The refusal keeps the reply's ticket, and says whether the value may still
 * be had. */
enum { REFUSAL_TICKET, REFUSAL_RECOVERABLE };
void object_store_refuse(struct node *node, const struct message *reply, coord_status status,
                         const char *text, bool lost);

coord_status object_store_receive(struct node *node, const struct message *message);

/* `outage` says why, if that node lives. */
void object_store_unlinked(struct node *node, uint64_t id, const char *outage);
void object_store_free(struct node *node);

#endif
