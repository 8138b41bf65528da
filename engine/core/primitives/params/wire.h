/* The messages of parameter tables.
 *
 * The hub numbers each worker's first open of a table, and the number is that worker's *session*:
 * a replacement has a new one, and a later one is higher.
 *
 * A MSG_PARAMS has the table as its `object` and a `struct head` in its words. A request has a
 * ticket as its `id`, or 0 if it wants no answer, and rows as its values (see rows.h). */
#ifndef CORE_PRIMITIVES_PARAMS_WIRE_H
#define CORE_PRIMITIVES_PARAMS_WIRE_H

#include "core/wire/message.h"

enum kind {
  /* From the hub. */
  KIND_SERVER, /* server `number`, called `name`, is in `standing` with `session`: it is `worker` at
                * node `id`, with the address value[0]; or has ended as value[0] says */
  KIND_ENDED,  /* to servers: `session`, at node `id`, is over */
  KIND_DESTROYED,

  /* To a server. A push has its place among its session's as its `number`. */
  KIND_PUSH,
  KIND_PULL,
  KIND_PUSHPULL,
  KIND_WITHDRAW, /* the pull with ticket `number`: if it is still queued, it fails at once */

  /* To a server, for a save or a load: see freeze.c. */
  KIND_FREEZE,
  KIND_CUT,
  KIND_READ,
  KIND_STAGE,
  KIND_WRITE,
  KIND_COMMIT,
  KIND_THAW,

  KIND_ANSWER, /* to ticket `id`: rows, or `status` with a message in `name` and a traceback */
  KIND_NUDGE   /* to oneself: there may be work */
};

enum standing { SERVER_AWAITED, SERVER_PRESENT, SERVER_ENDED };

/* What a server stores: the values, and the state of its optimiser. */
enum section { SECTION_VALUES, SECTION_MOMENTS, SECTIONS };

struct head {
  uint8_t kind, standing, section;
  uint8_t wide;     /* a push that went to every server that its sender knew to be present */
  uint32_t worker;  /* the sender */
  uint32_t session; /* the sender's */
  uint32_t epoch;   /* the highest session among the servers that the sender knows of */
  union {
    struct {
      uint64_t number;
      int64_t priority;
    };
    uint64_t count[SECTIONS]; /* of rows: in KIND_STAGE, and in the answer to KIND_CUT */
  };
};

_Static_assert(sizeof(struct head) == sizeof(int64_t) * MESSAGE_WORDS, "a head fills the words");

static inline struct head head_of(const struct message *message) {
  struct head head;
  memcpy(&head, message->word, sizeof head);
  return head;
}

static inline void head_write(struct message *message, struct head head) {
  message->type = MSG_PARAMS;
  memcpy(message->word, &head, sizeof head);
}

/* The words and values of an open. */
enum { OPTION_WIDTH, OPTION_STALENESS, OPTION_RAGGED, OPTION_DTYPE };
enum { OPTION_SERVERS, OPTION_CLIENTS, OPTION_DTYPE_NAME };

/* The value of a pull's result that has the lengths of ragged rows. */
enum { PULLED_LENGTHS = 1 };

/* The reply to an open is a list of these integers. An index or a clock that it lacks is -1. */
enum {
  TERM_WIDTH,
  TERM_DTYPE,
  TERM_STALENESS,
  TERM_SERVERS,
  TERM_SESSION,
  TERM_INDEX,
  TERM_CLOCK,
  TERM_REPLACES, /* whether an earlier incarnation of the worker had opened the table */
  TERMS
};

/* The hub holds a request OP_PARAMS_PULL until the slowest clock is at least its PULL_CLOCK. Its
 * reply, and that to OP_PARAMS_CLOCK, has these words. */
enum { PULL_CLOCK };
enum { CLOCK_OWN, CLOCK_SLOWEST };

/* Marks travel as rows (see freeze.c), under the numbers of their sessions. */
struct mark {
  uint64_t number, epoch;
};

#define MARK_LAYOUT ((struct layout){COORD_U64, 2})

#endif
