/* A member of a team whose small blocking calls may take the fast path: `fast_path PART [SEED]`.
 */
#include "member.h"

#include <fcntl.h>
#include <inttypes.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <time.h>

enum { STEPS = 3000, LARGE = 200000, SMALL_MOST = 2048, BURST_MOST = 120, WARM_UP = 20 };

static float given[LARGE], taken[LARGE];
static coord_value *out, *in;
static uint64_t common_seed, own_seed;
static int64_t calls, next, previous;

static uint64_t draw(uint64_t *seed, uint64_t below) {
  *seed = *seed * UINT64_C(6364136223846793005) + UINT64_C(1442695040888963407);
  return (*seed >> 33) % below;
}

static coord_value *filled(coord_value *value, float *data, uint64_t count, int64_t number) {
  for (uint64_t i = 0; i < count; i++)
    data[i] = (float)number;
  return lend(value, COORD_F32, count, data);
}

static void expect(uint64_t count, int64_t number) {
  for (uint64_t i = 0; i < count; i++)
    require(taken[i] == (float)number, "an element is wrong");
}

static coord_op *pending;

/* Each member chooses for itself whether a call is plain, has a timeout, or is asynchronous. */
static const coord_options *manner(void) {
  static coord_options options;
  uint64_t choice = draw(&own_seed, 10);
  calls++;
  options = (coord_options)COORD_OPTIONS_INIT;
  options.timeout = 600;
  options.async = choice == 0 ? &pending : NULL;
  return choice < 2 ? &options : NULL;
}

static coord_status outcome(coord_status status, coord_op **op) {
  if (*op)
    status = coord_op_wait(*op);
  coord_op_free(*op);
  *op = NULL;
  return status;
}

static void send_on(uint64_t count, int64_t number) {
  OK(outcome(coord_team_send(team, next, filled(out, given, count, number), manner()), &pending));
}

static coord_status receive(uint64_t count) {
  return outcome(coord_team_recv(team, previous, filled(in, taken, count, -1), manner()), &pending);
}

static coord_status reduce(uint64_t count, int64_t number, const char *reduction) {
  return outcome(coord_team_allreduce(team, filled(in, taken, count, number), reduction, manner()),
                 &pending);
}

static void burst(uint64_t count, int64_t length) {
  for (int64_t i = 0; i < length; i++)
    send_on(count, i * size + rank);
  for (int64_t i = 0; i < length; i++) {
    OK(receive(count));
    expect(count, i * size + previous);
  }
}

/* A plain call goes behind an asynchronous one that is still under way. */
static void overtake(uint64_t count) {
  static float first[LARGE], second[LARGE];
  coord_value *value = NULL;
  coord_op *ops[2] = {NULL, NULL};
  coord_options options = COORD_OPTIONS_INIT;
  uint64_t ahead = draw(&common_seed, 8) ? count : LARGE;
  OK(coord_value_new(&value));
  options.async = &ops[0];
  OK(coord_team_send(team, next, filled(value, first, ahead, 1), &options));
  send_on(count, 2);
  options.async = &ops[1];
  OK(coord_team_recv(team, previous, filled(value, second, ahead, -1), &options));
  OK(receive(count));
  expect(count, 2);
  OK(outcome(COORD_OK, &ops[0]));
  OK(outcome(COORD_OK, &ops[1]));
  require(second[0] == 1 && second[ahead - 1] == 1, "the earlier recv has the earlier send");
  coord_value_free(value);
}

/* One member's send is refused, and the recv with which it waits for an answer says so. */
static void refuse(uint64_t count) {
  int64_t sender = (int64_t)draw(&common_seed, (uint64_t)size);
  if (rank == sender)
    send_on(count, 1);
  if (previous == sender) {
    require(receive(count + 1) == COORD_MISMATCH, "a recv of another shape");
    require(strstr(coord_error_message(), " sent f32[") != NULL, "the sender's side is shown");
    expect(count + 1, -1);
  }
  if (rank == sender) {
    require(coord_team_recv(team, next, filled(in, taken, count, -1), NULL) == COORD_MISMATCH &&
                strstr(coord_error_message(), "refused an earlier send"),
            "the sender is told");
    send_on(count, 2);
  }
  if (previous == sender) {
    OK(receive(count));
    expect(count, 2);
  }
}

static void disagree(uint64_t count) {
  refuse(count);
  if (size == 1)
    return;
  require(reduce(count, rank, rank ? "sum" : "max") == COORD_MISMATCH, "another reduction");
  expect(count, rank);
  require(reduce(count + !rank, rank, "sum") == COORD_MISMATCH, "another length");
  expect(count, rank);
}

static void echo(coord_request *request, const coord_value *args, void *data) {
  OK(coord_request_reply(request, args));
}

static void mixed(void) {
  static const uint64_t counts[] = {1, 3, 16, 1024, SMALL_MOST, SMALL_MOST + 1};
  char neighbour[32];
  uint64_t count = 16;
  (void)snprintf(neighbour, sizeof neighbour, "w/%" PRId64, next);
  OK(coord_handle(client, "echo", echo, NULL));
  for (int64_t step = 0; step < STEPS; step++) {
    uint64_t choice = draw(&common_seed, 40);
    if (choice == 0) {
      count = counts[draw(&common_seed, sizeof counts / sizeof *counts)];
    } else if (choice == 1) {
      overtake(count);
    } else if (choice == 2) {
      disagree(count);
    } else if (choice == 3) {
      OK(coord_call(client, neighbour, "echo", NULL, NULL, NULL));
    } else if (choice < 20) {
      burst(count, choice == 4 ? 1 + (int64_t)draw(&common_seed, BURST_MOST) : 1);
    } else {
      OK(reduce(count, step + rank, choice % 2 ? "max" : NULL));
      expect(count, choice % 2 ? step + size - 1 : step * size + size * (size - 1) / 2);
    }
  }
  OK(reduce(1, 0, NULL));
  (void)printf("%" PRId64 " calls, %" PRId64 " operations\n", calls, operations_started);
}

/* A transcript has a line for each call: its outcome, and a hash of its tensor afterwards. The
 * calls depend on the seed alone, so a run whose calls are plain and one whose calls have a
 * timeout, which rules the fast path out, must print the same. */
static const coord_options *transcript_options;

struct form {
  coord_dtype dtype;
  size_t dims;
  uint64_t shape[2];
  const char *reduction;
};

static struct form draw_form(void) {
  static const coord_dtype dtypes[] = {COORD_F32, COORD_F64, COORD_F16, COORD_BF16,
                                       COORD_I32, COORD_I64, COORD_U8,  COORD_BOOL};
  static const uint64_t lengths[] = {0, 1, 3, 16, 16, 255, SMALL_MOST, SMALL_MOST + 1};
  static const char *const reductions[] = {NULL, "sum", "mean", "min", "max"};
  struct form form = {.dtype = dtypes[draw(&common_seed, sizeof dtypes / sizeof *dtypes)]};
  form.dims = 1 + draw(&common_seed, 2);
  form.shape[0] = lengths[draw(&common_seed, sizeof lengths / sizeof *lengths)];
  form.shape[1] = 1 + draw(&common_seed, 2);
  form.reduction = reductions[draw(&common_seed, sizeof reductions / sizeof *reductions)];
  return form;
}

/* A form with as many bytes, so that only the signature tells the two apart. */
static struct form unlike(struct form form) {
  if (form.dtype == COORD_F32 || form.dtype == COORD_I32)
    form.dtype = form.dtype == COORD_F32 ? COORD_I32 : COORD_F32;
  else if (form.dims == 2)
    form = (struct form){form.dtype, 1, {form.shape[0] * form.shape[1]}, form.reduction};
  else
    form = (struct form){form.dtype, 2, {form.shape[0], 1}, form.reduction};
  return form;
}

enum verb { SEND, RECV, ALLREDUCE };

/* The tensor has random bits, so its floats include infinities and NaNs. */
static void transcribe(enum verb verb, int64_t peer, struct form form) {
  unsigned char *bytes = (unsigned char *)taken;
  uint64_t length =
      form.shape[0] * (form.dims == 2 ? form.shape[1] : 1) * coord_dtype_size(form.dtype);
  uint64_t hash = 0;
  coord_tensor *tensor = NULL;
  for (uint64_t i = 0; i < length; i++)
    bytes[i] = (unsigned char)draw(&own_seed, form.dtype == COORD_BOOL ? 2 : 256);
  coord_value_clear(in);
  OK(coord_tensor_wrap(form.dtype, form.dims, form.shape, bytes, &tensor));
  OK(coord_value_add_tensor(in, tensor));
  coord_tensor_free(tensor);
  int64_t before = operations_started;
  coord_status status = verb == SEND ? coord_team_send(team, peer, in, transcript_options)
                        : verb == RECV
                            ? coord_team_recv(team, peer, in, transcript_options)
                            : coord_team_allreduce(team, in, form.reduction, transcript_options);
  for (uint64_t i = 0; i < length; i++)
    hash = hash * 1000003 + bytes[i];
  (void)printf("call %" PRId64 ".%" PRId64 " %s %s %016" PRIx64 " %s: %s\n", rank, calls++,
               (const char *[]){"send", "recv", "allreduce"}[verb],
               operations_started == before ? "fast" : "general", hash, coord_status_name(status),
               status == COORD_OK ? "" : coord_error_message());
}

/* The sender waits in a recv for the news of the refusal, so that the same call always raises it.
 */
static void transcribe_refusal(int64_t sender, struct form form) {
  if (rank == sender) {
    transcribe(SEND, next, form);
    transcribe(RECV, next, form);
    transcribe(SEND, next, form);
  } else if (previous == sender) {
    transcribe(RECV, previous, unlike(form));
    transcribe(RECV, previous, form);
  }
}

static void transcript(bool timed) {
  static coord_options options = COORD_OPTIONS_INIT;
  options.timeout = 600;
  transcript_options = timed ? &options : NULL;
  struct form form = draw_form();
  for (int step = 0; step < STEPS / 5; step++) {
    uint64_t choice = draw(&common_seed, 32);
    int64_t odd_one = (int64_t)draw(&common_seed, (uint64_t)size);
    struct form other = form;
    if (choice < 3) {
      form = draw_form();
    } else if (choice == 3) {
      transcribe(ALLREDUCE, 0, rank == odd_one ? unlike(form) : form);
    } else if (choice == 4) {
      other.reduction = rank == odd_one ? "min" : "max";
      transcribe(ALLREDUCE, 0, other);
    } else if (choice == 5) {
      transcribe_refusal(odd_one, form);
    } else if (choice == 6) {
      other.reduction = "product";
      transcribe(ALLREDUCE, 0, other);
      transcribe(SEND, size, form);
      transcribe(RECV, -1, form);
    } else if (choice < 20) {
      transcribe(SEND, next, form);
      transcribe(RECV, previous, form);
    } else {
      transcribe(ALLREDUCE, 0, form);
    }
  }
  transcribe(ALLREDUCE, 0, form);
  OK(coord_team_leave(team, NULL));
  for (enum verb verb = SEND; verb <= ALLREDUCE; verb++)
    transcribe(verb, next, form);
}

static void sums(void) {
  for (int64_t step = 0; step < STEPS / 10; step++) {
    OK(coord_team_allreduce(team, filled(in, taken, 4, step), NULL, NULL));
    expect(4, step * size);
  }
}

static void die_soon(void) {
  struct sigevent kill = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGKILL};
  struct itimerspec when = {.it_value.tv_nsec = 1 + (long)draw(&own_seed, 2000000)};
  timer_t timer = NULL;
  require(!timer_create(CLOCK_MONOTONIC, &kill, &timer) && !timer_settime(timer, 0, &when, NULL),
          "the timer");
}

/* How many sends rank 0 has completed: it outlives that process. */
static _Atomic int64_t *tally(const char *path) {
  int file = open(path, O_RDWR | O_CREAT, 0600);
  require(file >= 0 && !ftruncate(file, sizeof(int64_t)), "the tally's file");
  void *memory = mmap(NULL, sizeof(int64_t), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  require(memory != MAP_FAILED, "the tally");
  return memory;
}

/* Rank 0 sends to rank 1 and all reduce, until a timer kills it at whatever instruction. */
static void killed(const char *path) {
  _Atomic int64_t *sent = tally(path);
  uint64_t count = common_seed % 2 ? 16 : SMALL_MOST;
  int64_t received = 0;
  coord_status status = COORD_OK;
  for (int64_t step = 0; status == COORD_OK; step++) {
    if (rank == 0 && step == WARM_UP)
      die_soon();
    if (rank == 0) {
      OK(coord_team_send(team, 1, filled(out, given, count, step), NULL));
      ++*sent;
    } else if (rank == 1 &&
               coord_team_recv(team, 0, filled(in, taken, count, -1), NULL) == COORD_OK) {
      expect(count, received++);
    }
    status = coord_team_allreduce(team, filled(in, taken, count, step), "sum", NULL);
    if (status == COORD_OK)
      expect(count, step * size);
  }
  require(status == COORD_PEER_LOST && strstr(coord_error_message(), "/0 "), "the loss is named");
  while (rank == 1 && coord_team_recv(team, 0, filled(in, taken, count, -1), NULL) == COORD_OK)
    expect(count, received++);
  require(rank != 1 || received == *sent || received == *sent + 1, "every completed send arrives");
  (void)puts("survived");
}

/* After a warm-up rank 0 makes a plain call that rank 1 is late for, or gives up on. */
static void lonely(const char *part) {
  coord_options brief = COORD_OPTIONS_INIT;
  brief.timeout = 0.05;
  for (int step = 0; step < WARM_UP; step++) {
    burst(4, 1);
    OK(reduce(4, 0, NULL));
  }
  coord_value *value = filled(in, taken, 4, 1);
  if (rank == 1 && !strcmp(part, "timeout"))
    require(coord_team_allreduce(team, value, NULL, &brief) == COORD_TIMEOUT &&
                strstr(coord_error_message(), "w/2"),
            "the one who is missing is named");
  if (rank) {
    (void)puts("resting");
    (void)coord_sleep(client, INFINITY, NULL);
    return;
  }
  (void)puts("calling");
  coord_status status = strcmp(part, "recv") ? coord_team_allreduce(team, value, NULL, NULL)
                                             : coord_team_recv(team, previous, value, NULL);
  (void)printf("%s: %s\n", coord_status_name(status), coord_error_message());
}

static void refusals(void) {
  coord_barrier *barrier = NULL;
  for (int step = 0; step < WARM_UP; step++) {
    burst(4, 1);
    OK(reduce(4, 0, NULL));
  }
  OK(coord_barrier_open(client, "b", NULL, 0, NULL, &barrier));
  require(coord_team_send(barrier, next, out, NULL) == COORD_INVALID, "a barrier is no team");
  require(!coord_barrier_fast_path(team, NULL), "a team is no barrier");
  require(coord_team_send(team, next + (INT64_C(1) << 32), out, NULL) == COORD_INVALID, "a rank");
  require(coord_team_recv(team, -1, in, NULL) == COORD_INVALID, "a negative rank");
  require(coord_team_allreduce(team, in, "product", NULL) == COORD_INVALID, "a reduction");
  require(coord_team_allreduce(team, NULL, NULL, NULL) == COORD_INVALID, "no tensor");
  (void)coord_value_add_nil(out);
  require(coord_team_send(team, next, out, NULL) == COORD_INVALID, "a spoilt value");
  burst(4, 1);
  OK(reduce(4, 1, NULL));
  expect(4, size);
  OK(coord_team_leave(team, NULL));
  require(coord_team_send(team, next, out, NULL) == COORD_CLOSED, "a team that has been left");
}

int main(int argc, char **argv) {
  require(argc > 1, "the part");
  join();
  next = (rank + 1) % size;
  previous = (rank + size - 1) % size;
  common_seed = argc > 2 ? strtoull(argv[2], NULL, 10) : 0;
  own_seed = common_seed * 100 + (uint64_t)rank;
  OK(coord_value_new(&out));
  OK(coord_value_new(&in));
  if (!strcmp(argv[1], "mixed"))
    mixed();
  else if (!strcmp(argv[1], "sums"))
    sums();
  else if (!strcmp(argv[1], "plain") || !strcmp(argv[1], "timed"))
    transcript(!strcmp(argv[1], "timed"));
  else if (!strcmp(argv[1], "killed") && argc > 3)
    killed(argv[3]);
  else if (!strcmp(argv[1], "refusals"))
    refusals();
  else
    lonely(argv[1]);
  coord_value_free(out);
  coord_value_free(in);
  coord_client_close(client);
  return 0;
}
