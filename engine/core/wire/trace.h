/* The format of a batch of trace records: see client/trace.h. */
#ifndef CORE_WIRE_TRACE_H
#define CORE_WIRE_TRACE_H

#include <stdint.h>

#define TRACE_REPORT "trace"

enum { TRACE_BATCH_BYTES = 32 << 10 };

struct trace_batch {
  _Atomic uint32_t size; /* with this head; a record counts once this has been raised past it */
  uint32_t worker;
  uint64_t node;
  uint32_t serial;  /* from 0; the agent may send one again */
  uint32_t dropped; /* batches before this one */
};

/* Each is followed by its words, with a zero byte after each.
 *
 *     HELLO   the worker's name and host; `call` is its attempt
 *     BEGIN   the operation's kind and verb, what it names, and the worker that it calls
 *     END     the failure, and the worker that it waited for, if that is known by name */
enum trace_kind { TRACE_HELLO, TRACE_BEGIN, TRACE_END, TRACE_END_AT_ONCE };

struct trace_record {
  uint16_t kind, words_size;
  uint32_t call;
  int64_t time;
  uint64_t bytes;   /* of the values that it takes, or gives */
  uint64_t meeting; /* the same for all at one generation of a barrier, or in one collective */
  uint64_t peer;    /* whom it waited for: a worker's id plus 1, a node's id, or 0 */
};

#endif
