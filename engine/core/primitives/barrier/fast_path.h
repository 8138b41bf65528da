/* The barrier's fast path: members that share memory arrive by compare-and-swap on one word.
 *
 * The word holds a bit for each member that has arrived, the low bits of the count of generations
 * released, and whether it is closed. Every change is one atomic step, so a member killed at any
 * instruction has either arrived or not. Nobody sleeps on the word: a waiter that is about to
 * sleep, or to give up, hands its arrival over to the hub, which closes the word and carries on by
 * messages. So the fast path gives the same results and errors as the general one. */
#ifndef CORE_PRIMITIVES_BARRIER_FAST_PATH_H
#define CORE_PRIMITIVES_BARRIER_FAST_PATH_H

#include "core/wire/message.h"

enum { FAST_PATH_SLOTS = 56 };

struct barrier_word {
  _Atomic uint64_t state;
  _Atomic uint64_t released; /* the whole count, stored after the swap, so at most one behind */
};

enum arrival { ARRIVAL_REFUSED, ARRIVAL_WAITS, ARRIVAL_RELEASED };

void word_open(struct barrier_word *word, uint64_t released);

/* Closes the word. Returns the generations released, and the slots that have arrived at the next.
 */
uint64_t word_close(struct barrier_word *word, uint64_t *arrived);

/* Refused if the word is closed or the slot has arrived already. */
enum arrival word_arrive(struct barrier_word *word, unsigned slot, unsigned slots,
                         uint64_t *generation);

/* For one who arrived at `generation`; refused means that the hub has the arrival now. */
enum arrival word_check(struct barrier_word *word, uint64_t generation);

/* Words of a wait: the generation that it has arrived at, if it has, and the serial of the shared
 * word that it knows. */
enum { WAIT_ONCE, WAIT_GENERATION, WAIT_SERIAL };

/* Words of its reply. The last three go with the offer of a shared word, in the value PASSED_WORD.
 */
enum { PASSED_GENERATION, PASSED_SERIAL, PASSED_SLOT, PASSED_SLOTS };
enum { PASSED_WORD = 1 };

/* For a caller that is about to block: arrives with no operation, and returns false if it cannot.
 * Unless `barrier_fast_passed` then says so, the caller starts a wait, which takes the arrival
 * over. */
bool barrier_fast_arrive(coord_object *barrier, int64_t *generation);
bool barrier_fast_passed(coord_object *barrier);

#endif
