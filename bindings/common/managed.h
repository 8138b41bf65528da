/* The state machine of a managed worker, which the Lua and the Python binding share. It does no I/O
 * and never waits: a binding gives it an event, and carries out the effects that it returns, in
 * order. The outcome of the last effect is the next event.
 *
 *   effect       argument         what the binding does                     next event
 *   state        its name         reports the state to the supervisor
 *   stats        a map            reports the statistics to the supervisor
 *   reply                         answers the command with the hook's value
 *   reply_error                   answers the command with the hook's error
 *   refuse       [code, message]  answers the command with that error
 *   fail                          makes the last error the worker's failure
 *   result                        reports the hook's value as the worker's result
 *   take                          takes the oldest command, if there is one  its name, or "done"
 *   wait         seconds          like take, but first waits for a command   its name, or "done"
 *   configure                     calls that hook                            "done"
 *   reconfigure                   calls that hook                            "done"
 *   poll                          calls that hook                            "counted", or "done"
 *   exit         the state        calls that hook                            "done"
 *   serve                         registers the handlers, and answers pings  "done"
 *   invalid      a message        raises that error
 *   finish       the state        leaves its loop
 *
 * The first event is "done". If an effect raises, the others are skipped, and the event is
 * "stopped" for the errors `stopped` and `cancelled`, "aborted" for one that is meant to end the
 * process, such as Python's SystemExit, and otherwise "raised".
 *
 * The effect `exit` comes exactly once, however the worker ends. */
#ifndef BINDINGS_MANAGED_H
#define BINDINGS_MANAGED_H

#include <coord/value.h>

struct managed_totals {
  double time, samples, batches, polling;
};

/* The caller sets `manual` and `polls`, and zeroes the rest. */
struct managed {
  bool manual; /* it waits for the commands `configure` and `start` */
  bool polls;  /* it has a `poll` hook */
  bool configured;
  int state;
  int pending; /* the effect whose outcome is the next event */
  double began, pause;
  struct managed_totals totals, reported;
};

struct managed_event {
  const char *name;
  double now;
  double samples, batches; /* for "counted"; NaN if `poll` returned something that is no number */
};

/* Writes a list of [effect, argument] pairs into the empty value `effects`, which keeps any failure
 * to write. */
void managed_step(struct managed *worker, const struct managed_event *event, coord_value *effects);

#endif
