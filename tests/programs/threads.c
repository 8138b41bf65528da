/* Threads that connect at the same moment, each as one of the process's workers. They call each
 * other, and then finish one after another while the rest go on. */
#include <coord/coord.h>

#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { THREADS = 4, CALLS = 20 };

#define EXPECT(condition) expect(condition, #condition, __LINE__)
#define MUST(call) EXPECT((call) == COORD_OK)

struct worker {
  pthread_t thread, self;
  coord_client *client;
  int rank;
  bool called_back;
};

static pthread_barrier_t together;
static _Atomic(coord_engine *) first_engine;

static void expect(bool holds, const char *what, int line) {
  if (holds)
    return;
  (void)fprintf(stderr, "line %d: %s; the last error: %s\n", line, what, coord_error_message());
  _Exit(1);
}

static void say_rank(coord_request *request, const coord_value *args, void *data) {
  const struct worker *worker = data;
  coord_value *rank = NULL;
  EXPECT(pthread_equal(worker->self, pthread_self()));
  MUST(coord_value_new(&rank));
  MUST(coord_value_add_int(rank, worker->rank));
  MUST(coord_request_reply(request, rank));
  coord_value_free(rank);
}

static coord_status ask(const struct worker *worker, int rank, const char *method,
                        const coord_options *options) {
  char name[64];
  const char *own = coord_client_name(worker->client);
  coord_value *answer = NULL;
  coord_item item;
  (void)snprintf(name, sizeof name, "%.*s/%d", (int)strcspn(own, "/"), own, rank);
  coord_status status = coord_call(worker->client, name, method, NULL, options, &answer);
  if (status == COORD_OK && !options) {
    MUST(coord_reader_next(&(coord_reader){answer, 0}, &item));
    EXPECT(item.integer == rank);
  }
  coord_value_free(answer);
  return status;
}

static void call_back(coord_op *op, void *data) {
  struct worker *worker = data;
  EXPECT(pthread_equal(worker->self, pthread_self()));
  worker->called_back = true;
}

static void connect_with_the_rest(struct worker *worker) {
  coord_engine *engine = NULL;
  coord_client *extra = NULL;
  pthread_barrier_wait(&together);
  MUST(coord_connect(NULL, &worker->client));
  worker->rank = (int)strtol(strchr(coord_client_name(worker->client), '/') + 1, NULL, 10);
  if (!atomic_compare_exchange_strong(&first_engine, &engine, coord_client_engine(worker->client)))
    EXPECT(engine == coord_client_engine(worker->client));
  pthread_barrier_wait(&together);
  EXPECT(coord_connect(NULL, &extra) == COORD_EXISTS);
  EXPECT(coord_engine_free(coord_client_engine(worker->client)) == COORD_INVALID);
}

static void *work(void *data) {
  struct worker *worker = data;
  coord_barrier *barrier = NULL;
  coord_options async = COORD_OPTIONS_INIT;
  coord_op *unanswered = NULL;
  char name[32];
  worker->self = pthread_self();
  connect_with_the_rest(worker);
  int first = worker->rank - worker->rank % THREADS;
  MUST(coord_handle(worker->client, "rank", say_rank, worker));
  for (int i = 0; i < CALLS; i++)
    MUST(ask(worker, first + i % THREADS, "rank", NULL));
  (void)snprintf(name, sizeof name, "%d", (int)getpid());
  MUST(coord_barrier_open(worker->client, name, NULL, THREADS, NULL, &barrier));
  MUST(coord_barrier_wait(barrier, NULL, NULL));
  async.async = &unanswered;
  MUST(ask(worker, worker->rank, "nobody answers this", &async));
  MUST(coord_op_then(unanswered, call_back, worker));
  if (worker->rank > first)
    EXPECT(ask(worker, worker->rank - 1, "nobody answers this", NULL) == COORD_PEER_LOST);
  MUST(coord_client_close(worker->client));
  EXPECT(worker->called_back);
  return NULL;
}

int main(void) {
  struct worker workers[THREADS] = {0};
  pthread_barrier_init(&together, NULL, THREADS);
  for (int i = 0; i < THREADS; i++)
    EXPECT(pthread_create(&workers[i].thread, NULL, work, &workers[i]) == 0);
  for (int i = 0; i < THREADS; i++)
    pthread_join(workers[i].thread, NULL);
  return 0;
}
