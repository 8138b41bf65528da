#include "managed.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

#define COUNT(array) (sizeof(array) / sizeof *(array))

/* The pause after a poll that did nothing grows for as long as the polls return zeros. */
static const double MIN_PAUSE = 0.001, MAX_PAUSE = 0.02, PAUSE_GROWTH = 1.1;
static const double STATS_INTERVAL = 1;

enum state { STARTING, READY, PAUSED, RUNNING, COMPLETED, INTERRUPTED, FAILED };
static const char *const STATES[] = {"starting",  "ready",       "paused", "running",
                                     "completed", "interrupted", "error"};

enum pending {
  NOTHING,
  FIRST_CONFIGURE,
  SERVE,
  COMMAND,
  CONFIGURE,
  RECONFIGURE,
  POLL,
  STATS,
  EXIT
};

enum { IDLE = 1 << READY | 1 << PAUSED, LIVE = IDLE | 1 << RUNNING };

/* A command either calls the hook of its name or changes the state. */
static const struct command {
  const char *name;
  int allowed; /* a set of states */
  enum pending hook;
  enum state next;
} COMMANDS[] = {
    {"configure", IDLE, .hook = CONFIGURE}, {"reconfigure", IDLE, .hook = RECONFIGURE},
    {"start", LIVE, .next = RUNNING},       {"pause", 1 << RUNNING, .next = PAUSED},
    {"exit", LIVE, .next = COMPLETED},      {"interrupt", LIVE, .next = INTERRUPTED},
};

/* The effects are collected first, because a list is written with its count. */
struct step {
  struct managed *worker;
  const struct managed_event *event;
  struct effect {
    const char *name, *code, *text;
    double seconds;
  } effects[4];
  size_t count;
  char refusal[64];
};

static struct effect *emit(struct step *step, const char *name, const char *text) {
  struct effect *effect = &step->effects[step->count++];
  *effect = (struct effect){.name = name, .text = text};
  return effect;
}

/* Emits the step's last effect. */
static struct effect *ask(struct step *step, enum pending pending, const char *name) {
  step->worker->pending = pending;
  return emit(step, name, NULL);
}

static bool is(const struct step *step, const char *event) {
  return strcmp(step->event->name, event) == 0;
}

static bool is_ending(int state) {
  return state >= COMPLETED;
}

/* A final state is not reported here, but by the binding once the worker's writes are delivered. */
static void enter(struct step *step, enum state state) {
  step->worker->state = state;
  if (state == PAUSED)
    emit(step, "stats", NULL);
  if (!is_ending(state))
    emit(step, "state", STATES[state]);
}

static void refuse(struct step *step, const struct command *command, const char *prefix,
                   const char *why) {
  snprintf(step->refusal, sizeof step->refusal, "cannot %s: %s %s", command->name, prefix, why);
  emit(step, "refuse", step->refusal)->code = "invalid";
}

static void on_command(struct step *step, const struct command *command) {
  const struct managed *worker = step->worker;
  if (is_ending(worker->state)) {
    if (is_ending(command->next))
      emit(step, "reply", NULL);
    else
      emit(step, "refuse", "it is ending")->code = "stopped";
  } else if (!(command->allowed & 1 << worker->state)) {
    refuse(step, command, "it is", STATES[worker->state]);
  } else if (command->next == RUNNING && !worker->configured) {
    refuse(step, command, "it has not been", "configured");
  } else if (command->hook) {
    ask(step, command->hook, command->name);
    return;
  } else {
    enter(step, command->next);
    emit(step, "reply", NULL);
  }
  ask(step, COMMAND, "take");
}

static void on_no_command(struct step *step) {
  if (is_ending(step->worker->state))
    ask(step, STATS, "stats");
  else if (step->worker->state == RUNNING && step->worker->polls)
    ask(step, POLL, "poll");
  else
    ask(step, COMMAND, "wait")->seconds = INFINITY;
}

static void on_polled(struct step *step) {
  struct managed *worker = step->worker;
  const struct managed_event *event = step->event;
  if (!(event->samples >= 0 && event->batches >= 0)) {
    emit(step, "invalid",
         "poll returns the numbers of samples and batches that it did, or nothing");
    return;
  }
  bool worked = event->samples > 0 || event->batches > 0;
  bool backs_off = !worked && is(step, "counted");
  worker->pause = backs_off ? fmin(worker->pause * PAUSE_GROWTH, MAX_PAUSE) : MIN_PAUSE;
  worker->totals.samples += event->samples;
  worker->totals.batches += event->batches;
  worker->totals.polling += event->now - worker->totals.time;
  if (event->now - worker->reported.time >= STATS_INTERVAL)
    emit(step, "stats", NULL);
  ask(step, COMMAND, "wait")->seconds = worked ? 0 : worker->pause;
}

/* The error of a hook that a command called goes to the controller, and the worker lives on. Any
 * other error ends the worker, and the first is the one that is reported. */
static void on_error(struct step *step) {
  struct managed *worker = step->worker;
  bool for_command = worker->pending == CONFIGURE || worker->pending == RECONFIGURE;
  if (for_command)
    emit(step, "reply_error", NULL);
  if (worker->state != FAILED && (!for_command || is(step, "aborted"))) {
    worker->state = is(step, "stopped") && worker->pending != EXIT ? INTERRUPTED : FAILED;
    if (worker->state == FAILED)
      emit(step, "fail", NULL);
  }
  if (worker->pending == EXIT)
    emit(step, "finish", STATES[worker->state]);
  else if (worker->pending == STATS)
    ask(step, EXIT, "exit")->text = STATES[worker->state];
  else
    ask(step, COMMAND, "take");
}

static void on_success(struct step *step) {
  struct managed *worker = step->worker;
  worker->configured |= worker->pending == FIRST_CONFIGURE || worker->pending == CONFIGURE;
  switch ((enum pending)worker->pending) {
  case NOTHING:
    worker->began = worker->reported.time = step->event->now;
    worker->pause = MIN_PAUSE;
    enter(step, READY);
    if (worker->manual)
      ask(step, SERVE, "serve");
    else
      ask(step, FIRST_CONFIGURE, "configure");
    break;
  case FIRST_CONFIGURE:
    enter(step, RUNNING);
    ask(step, SERVE, "serve");
    break;
  case SERVE:
    ask(step, COMMAND, "take");
    break;
  case COMMAND:
    on_no_command(step);
    break;
  case CONFIGURE:
  case RECONFIGURE:
    emit(step, "reply", NULL);
    ask(step, COMMAND, "take");
    break;
  case POLL:
    on_polled(step);
    break;
  case STATS:
    ask(step, EXIT, "exit")->text = STATES[worker->state];
    break;
  case EXIT:
    if (worker->state != FAILED)
      emit(step, "result", NULL);
    emit(step, "finish", STATES[worker->state]);
    break;
  }
}

static void add_text(coord_value *value, const char *text) {
  coord_value_add_string(value, text, strlen(text));
}

/* Writes the totals, and the rates since they were last written. */
static void add_stats(coord_value *value, struct managed *worker) {
  const struct managed_totals *totals = &worker->totals, *last = &worker->reported;
  double span = fmax(totals->time - last->time, 1e-9);
  const struct {
    const char *name;
    double number;
    bool is_count;
  } stats[] = {
      {"samples", totals->samples, true},
      {"batches", totals->batches, true},
      {"polling_seconds", totals->polling, false},
      {"waiting_seconds", totals->time - worker->began - totals->polling, false},
      {"samples_per_second", (totals->samples - last->samples) / span, false},
      {"batches_per_second", (totals->batches - last->batches) / span, false},
      {"polling_share", (totals->polling - last->polling) / span, false},
  };
  coord_value_add_map(value, COUNT(stats));
  for (size_t i = 0; i < COUNT(stats); i++) {
    double number = stats[i].number;
    add_text(value, stats[i].name);
    if (stats[i].is_count && number < 0x1p53 && number == floor(number))
      coord_value_add_int(value, (int64_t)number);
    else
      coord_value_add_float(value, number);
  }
  worker->reported = *totals;
}

static void add_effect(coord_value *value, struct managed *worker, const struct effect *effect) {
  coord_value_add_list(value, 2);
  add_text(value, effect->name);
  if (effect->code) {
    coord_value_add_list(value, 2);
    add_text(value, effect->code);
  }
  if (effect->text)
    add_text(value, effect->text);
  else if (strcmp(effect->name, "stats") == 0)
    add_stats(value, worker);
  else
    coord_value_add_float(value, effect->seconds);
}

void managed_step(struct managed *worker, const struct managed_event *event, coord_value *effects) {
  struct step step = {.worker = worker, .event = event};
  const struct command *command = COMMANDS;
  while (command < COMMANDS + COUNT(COMMANDS) && !is(&step, command->name))
    command++;
  if (command < COMMANDS + COUNT(COMMANDS))
    on_command(&step, command);
  else if (is(&step, "done") || is(&step, "counted"))
    on_success(&step);
  else
    on_error(&step);
  worker->totals.time = event->now;
  coord_value_add_list(effects, step.count);
  for (size_t i = 0; i < step.count; i++)
    add_effect(effects, worker, &step.effects[i]);
}
