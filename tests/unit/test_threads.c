/* What the simulator does not see: rings, the barrier word, the wake-up rule and turns at an
 * engine, with real threads. Meant for ThreadSanitizer. */
#include "shared.h"

#include "api/api.h"

#include <coord/coord.h>

#include <pthread.h>
#include <semaphore.h>

enum { FRAMES = 30000, SLOTS = 3, GENERATIONS = 3000, CALLERS = 4, CALLS = 300 };

/* One end of a pair of rings. Its semaphore stands for the link's socket. */
struct end {
  struct ring_writer writer;
  struct ring_reader reader;
  sem_t woken;
  struct end *other;
  uint64_t ahead; /* the most frames that it sends before it has one back */
  uint32_t largest;
};

static void sleep_on(sem_t *woken) {
  struct timespec deadline;
  clock_gettime(CLOCK_REALTIME, &deadline);
  deadline.tv_sec += TIMEOUT_SECONDS;
  MUST(sem_timedwait(woken, &deadline) == 0 && "a wake-up comes");
}

static void *exchange(void *argument) {
  struct end *end = argument;
  for (uint64_t sent = 0, taken = 0; sent < FRAMES || taken < FRAMES;) {
    bool wrote = sent < FRAMES && sent < taken + end->ahead &&
                 write_numbered(&end->writer, sent, end->largest);
    bool read = read_numbered(&end->reader, taken, end->largest);
    sent += wrote;
    taken += read;
    if (end->writer.must_wake || end->reader.must_wake)
      sem_post(&end->other->woken);
    end->writer.must_wake = end->reader.must_wake = false;
    if (wrote || read)
      continue;
    if (taken % 16 == 0)
      give_way(); /* for a frame to come between the last look and the asking to be woken */
    if (ring_sleep(&end->reader))
      sleep_on(&end->woken);
    ring_wake(&end->reader);
  }
  return NULL;
}

static void run_exchange(uint64_t ahead, uint32_t largest) {
  struct ring *rings = share(2 * sizeof *rings);
  struct end ends[2];
  pthread_t thread;
  for (int i = 0; i < 2; i++) {
    ends[i] = (struct end){.writer.ring = &rings[i],
                           .reader.ring = &rings[!i],
                           .other = &ends[!i],
                           .ahead = ahead,
                           .largest = largest};
    sem_init(&ends[i].woken, 0, 0);
  }
  assert_int_equal(pthread_create(&thread, NULL, exchange, &ends[1]), 0);
  exchange(&ends[0]);
  pthread_join(thread, NULL);
  assert_int_equal(ends[0].reader.position, ends[1].writer.position);
  assert_int_equal(ends[1].reader.position, ends[0].writer.position);
  munmap(rings, 2 * sizeof *rings);
}

static void a_reader_that_sleeps_after_each_frame_is_always_woken(void **state) {
  run_exchange(1, 64);
}

static void a_writer_that_finds_the_ring_full_is_always_woken(void **state) {
  run_exchange(FRAMES, FRAME_MAX);
}

/* Members pass a word until a hub closes it. Before each arrival a member writes to plain memory,
 * and the others read that once they are released. */
static struct {
  struct barrier_word word;
  uint64_t written[2][SLOTS];
  struct member_slot {
    unsigned number;
    uint64_t passed;
    bool arrived;
  } slots[SLOTS];
} meeting;

static void *be_member(void *argument) {
  struct member_slot *slot = argument;
  for (;;) {
    uint64_t generation = 0;
    if (!slot->arrived) {
      meeting.written[slot->passed % 2][slot->number] = slot->passed + 1;
      enum arrival arrival = word_arrive(&meeting.word, slot->number, SLOTS, &generation);
      if (arrival == ARRIVAL_REFUSED)
        return NULL;
      MUST(generation == slot->passed + 1);
    }
    if ((slot->arrived = await_release(&meeting.word, slot->passed + 1) == ARRIVAL_REFUSED))
      return NULL;
    for (unsigned other = 0; other < SLOTS; other++)
      MUST(meeting.written[slot->passed % 2][other] == slot->passed + 1);
    slot->passed++;
  }
}

static void members_and_a_hub_that_closes_the_word_agree_on_who_has_arrived(void **state) {
  uint64_t seed = 1;
  for (uint64_t released = 0; released < GENERATIONS;) {
    pthread_t threads[SLOTS];
    uint64_t arrived = 0;
    uint64_t until = released + draw(&seed) % 200;
    word_open(&meeting.word, released);
    for (unsigned i = 0; i < SLOTS; i++) {
      meeting.slots[i] = (struct member_slot){i, released, false};
      assert_int_equal(pthread_create(&threads[i], NULL, be_member, &meeting.slots[i]), 0);
    }
    while (atomic_load_explicit(&meeting.word.released, memory_order_relaxed) < until)
      give_way();
    released = word_close(&meeting.word, &arrived);
    for (unsigned i = 0; i < SLOTS; i++)
      pthread_join(threads[i], NULL);
    for (unsigned i = 0; i < SLOTS; i++) {
      assert_int_equal(meeting.slots[i].passed, released);
      assert_int_equal(meeting.slots[i].arrived, arrived >> i & 1);
    }
  }
}

static void *call_in_step(void *client) {
  coord_barrier *barrier = NULL;
  coord_counters *counters = NULL;
  MUST(coord_barrier_open(client, "step", NULL, CALLERS, NULL, &barrier) == COORD_OK);
  MUST(coord_counters_open(client, "sum", 1, NULL, &counters) == COORD_OK);
  for (int64_t round = 1; round <= CALLS; round++) {
    coord_options patient = COORD_OPTIONS_INIT;
    int64_t sum = 0;
    int64_t generation = 0;
    patient.timeout = TIMEOUT_SECONDS;
    MUST(coord_counters_add(counters, 0, 1, NULL, &sum) == COORD_OK);
    MUST(sum > (round - 1) * CALLERS && sum <= round * CALLERS);
    MUST(coord_barrier_wait(barrier, &patient, &generation) == COORD_OK && generation == round);
  }
  return NULL;
}

static void *serve(void *engine) {
  MUST(coord_store_wait(coord_engine_client(engine), "done", NULL, NULL) == COORD_OK);
  return NULL;
}

static void threads_share_clients(coord_transport transport) {
  coord_engine *engine = NULL;
  coord_client *clients[2];
  pthread_t server;
  pthread_t callers[CALLERS];
  coord_engine_options options = {.size = sizeof options, .transport = transport};
  OK(coord_engine_new(&options, &engine));
  coord_connect_options contact = {.size = sizeof contact,
                                   .address = coord_engine_address(engine),
                                   .token_file = coord_engine_token_file(engine)};
  assert_int_equal(pthread_create(&server, NULL, serve, engine), 0);
  clients[0] = coord_engine_client(engine);
  OK(coord_connect(&contact, &clients[1]));
  for (int i = 0; i < CALLERS; i++)
    assert_int_equal(pthread_create(&callers[i], NULL, call_in_step, clients[i > 0]), 0);
  for (int i = 0; i < CALLERS; i++)
    pthread_join(callers[i], NULL);
  coord_client_close(clients[1]);
  OK(coord_store_add(clients[0], "done", 1, NULL, NULL));
  pthread_join(server, NULL);
  coord_engine_free(engine);
}

static void threads_share_clients_over_rings(void **state) {
  threads_share_clients(COORD_TRANSPORT_AUTO);
}

static void threads_share_clients_over_tls(void **state) {
  threads_share_clients(COORD_TRANSPORT_TLS);
}

static void note_if_done(coord_op *op) {
  *(bool *)op->state = op->done;
}

/* `coord_op_wait` takes no lock for one that is done, and its caller may then free its tensors. A
 * recv that ends early still reads them as it lets go of its state. */
static void an_operation_is_done_only_when_it_has_let_go_of_its_state(void **state) {
  coord_engine *engine = NULL;
  coord_op *op = NULL;
  coord_options options = COORD_OPTIONS_INIT;
  bool done_early = true;
  options.async = &op;
  OK(coord_engine_new(NULL, &engine));
  OK(coord_sleep(coord_engine_client(engine), TIMEOUT_SECONDS, &options));
  op->state = &done_early;
  op->release = note_if_done;
  coord_op_cancel(op);
  FAILS(coord_op_wait(op), COORD_CANCELLED, "");
  coord_op_free(op);
  coord_engine_free(engine);
  assert_false(done_early);
}

struct batch {
  coord_engine *engine;
  coord_request *requests[2];
  int count;
};

static void keep_request(coord_request *request, const coord_value *args, void *data) {
  struct batch *batch = data;
  batch->requests[batch->count++] = request;
}

static void answer_at_once(coord_request *request, const coord_value *args, void *data) {
  MUST(coord_request_reply(request, NULL) == COORD_OK);
}

static void *answer_the_first_and_end(void *argument) {
  struct batch *batch = argument;
  while (batch->count < 2)
    MUST(coord_engine_step(batch->engine, TIMEOUT_SECONDS) == COORD_OK);
  MUST(coord_request_reply(batch->requests[0], NULL) == COORD_OK);
  MUST(coord_engine_free(batch->engine) == COORD_OK);
  return NULL;
}

static void end_within_a_batch(coord_transport transport) {
  struct batch batch = {0};
  coord_client *client = NULL;
  coord_op *calls[2];
  pthread_t server;
  coord_engine_options options = {.size = sizeof options, .transport = transport};
  OK(coord_engine_new(&options, &batch.engine));
  OK(coord_handle(coord_engine_client(batch.engine), "keep", keep_request, &batch));
  OK(coord_handle(coord_engine_client(batch.engine), "answer", answer_at_once, NULL));
  coord_connect_options contact = {.size = sizeof contact,
                                   .address = coord_engine_address(batch.engine),
                                   .token_file = coord_engine_token_file(batch.engine)};
  assert_int_equal(pthread_create(&server, NULL, answer_the_first_and_end, &batch), 0);
  OK(coord_connect(&contact, &client));
  OK(coord_call(client, "main", "answer", NULL, NULL, NULL));
  for (int i = 0; i < 2; i++) {
    coord_options more = COORD_OPTIONS_INIT;
    more.async = &calls[i];
    more.more = true;
    OK(coord_call(client, "main", "keep", NULL, &more, NULL));
  }
  coord_status first = coord_op_wait(calls[0]);
  FAILS(coord_op_wait(calls[1]), COORD_PEER_LOST, "");
  pthread_join(server, NULL);
  coord_client_close(client);
  assert_int_equal(first, COORD_OK);
}

static void a_reply_that_is_held_back_is_sent_before_its_server_ends(void **state) {
  end_within_a_batch(COORD_TRANSPORT_AUTO);
  end_within_a_batch(COORD_TRANSPORT_TLS);
}

/* The other thread's kick has been taken by an earlier look at the events. */
static void a_step_does_not_sleep_while_another_thread_wants_the_lock(void **state) {
  coord_engine *engine = NULL;
  OK(coord_engine_new(NULL, &engine));
  int64_t deadline = os_now() + TIMEOUT_SECONDS * SECOND;
  engine_enter(engine);
  atomic_store(&engine->os.wanted, 1);
  for (int step = 0; step < 4; step++)
    os_step(&engine->os, deadline);
  atomic_store(&engine->os.wanted, 0);
  engine_leave(engine);
  coord_engine_free(engine);
  assert_true(os_now() < deadline);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(a_reader_that_sleeps_after_each_frame_is_always_woken),
      cmocka_unit_test(a_writer_that_finds_the_ring_full_is_always_woken),
      cmocka_unit_test(members_and_a_hub_that_closes_the_word_agree_on_who_has_arrived),
      cmocka_unit_test(threads_share_clients_over_rings),
      cmocka_unit_test(threads_share_clients_over_tls),
      cmocka_unit_test(an_operation_is_done_only_when_it_has_let_go_of_its_state),
      cmocka_unit_test(a_step_does_not_sleep_while_another_thread_wants_the_lock),
      cmocka_unit_test(a_reply_that_is_held_back_is_sent_before_its_server_ends),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
