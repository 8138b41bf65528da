/* The GPU benchmarks: each row is measured in turn with the plain copy that it is compared with.
 * Rank 0 of the group `w` sends and reports, and rank 1 receives. */
#include "measure.h"
#include "tensor/tensor.h"

#include <coord/coord.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MODEL_TENSORS = 1000, WARM_UPS = 2, MOST_ROUNDS = 101 };

static coord_client *client;
static coord_device *gpu;
static coord_buffer *buffer;
static coord_team *team;
static coord_tensor *x, *y;
static coord_value *whole, *model;
static void *pinned;

static void ok(coord_status status) {
  if (status != COORD_OK)
    require(false, coord_error_message());
}

/* Each tensor is taken, as a program that means to use it would. */
static void take(coord_request *request, const coord_value *args, void *data) {
  coord_reader reader = {args, 0};
  coord_item list;
  ok(coord_reader_next(&reader, &list));
  for (size_t i = 0; i < list.size; i++) {
    coord_tensor *tensor = NULL;
    ok(coord_reader_tensor(&reader, &tensor));
    require(coord_tensor_device(tensor) == gpu, "the device of a received tensor");
    coord_tensor_free(tensor);
  }
  ok(coord_request_reply(request, NULL)); /* a call is delivered once its copy is done */
}

static void fetch(coord_request *request, const coord_value *args, void *data) {
  coord_options options = COORD_OPTIONS_INIT;
  options.into = whole;
  ok(coord_buffer_get(buffer, 0, &options, NULL, NULL));
  ok(device_wait(gpu));
  ok(coord_request_reply(request, NULL));
}

/* The recv is posted before the reply, and has nothing more to do once its send is complete. */
static void post_recv(coord_request *request, const coord_value *args, void *data) {
  coord_options options = COORD_OPTIONS_INIT;
  coord_op *op = NULL;
  options.async = &op;
  ok(coord_team_recv(team, 0, whole, &options));
  coord_op_free(op);
  ok(coord_request_reply(request, NULL));
}

static void call(const char *method, const coord_value *args) {
  ok(coord_call(client, "w/1", method, args, NULL, NULL));
}

static void send_whole(void) {
  call("take", whole);
}

static void send_to_recv(void) {
  ok(coord_team_send(team, 1, whole, NULL));
}

static void send_model(void) {
  call("take", model);
}

static void publish(void) {
  ok(coord_buffer_put(buffer, 0, whole, NULL, NULL));
  call("fetch", NULL);
}

static void copy_on_device(void) {
  ok(DEVICE_CALL(gpu, copy, gpu->stream, y->data, gpu->index, x->data, bytes));
}

static void copy_through_pinned(void) {
  ok(DEVICE_CALL(gpu, copy, gpu->stream, pinned, gpu->index, x->data, bytes));
  ok(DEVICE_CALL(gpu, copy, gpu->stream, y->data, gpu->index, pinned, bytes));
}

static void combine(enum combine_op op) {
  struct span in[] = {tensor_span(y), tensor_span(x)};
  ok(spans_combine(op, y->dtype, y->count, in[0], 2, in, (union number[]){{0.5}, {0.5}}));
}

static void mix(void) {
  combine(COMBINE_WEIGH);
}

static void reduce(void) {
  combine(COMBINE_SUM);
}

static double timed(void (*work)(void)) {
  if (work == send_to_recv)
    call("post_recv", NULL);
  double start = seconds();
  work();
  ok(device_wait(gpu));
  return seconds() - start;
}

static int by_size(const void *a, const void *b) {
  return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

/* `traffic` is how much more memory the work passes over than the copy does. */
static void row(const char *title, void (*work)(void), void (*copy)(void), double traffic,
                double target) {
  double times[2][MOST_ROUNDS];
  for (long round = -WARM_UPS; round < rounds; round++) {
    times[0][round < 0 ? 0 : round] = timed(work);
    times[1][round < 0 ? 0 : round] = timed(copy);
  }
  for (int i = 0; i < 2; i++)
    qsort(times[i], (size_t)rounds, sizeof **times, by_size);
  double own = times[0][rounds / 2];
  double share = traffic * times[1][rounds / 2] / own;
  printf("%4zu MiB %-26s %9.3f ms, copy %9.3f ms: %3.0f%% of its rate", bytes >> 20, title,
         own * 1e3, times[1][rounds / 2] * 1e3, share * 100);
  if (target > 0)
    printf(", target %.0f%%: %s", target * 100, share >= target ? "met" : "MISSED");
  printf("\n");
}

static coord_value *list_of(size_t count) {
  coord_value *list = NULL;
  uint64_t each = x->count / count;
  ok(coord_value_new(&list));
  ok(coord_value_add_list(list, count));
  for (size_t i = 0; i < count; i++) {
    coord_tensor *part = NULL;
    ok(coord_tensor_wrap_on(gpu, x->stream, COORD_F32, 1, &each, x->data + i * each * sizeof(float),
                            &part));
    ok(coord_value_add_tensor(list, part));
    coord_tensor_free(part);
  }
  return list;
}

static void report(void) {
  coord_device_stats stats = {.size = sizeof stats};
  ok(DEVICE_CALL(gpu, pin, bytes, &pinned));
  printf("f32, medians of %ld\n", rounds);
  row("by send and recv", send_to_recv, copy_on_device, 1, 0.9);
  row("by a call", send_whole, copy_on_device, 1, 0.9);
  row("the same as 1,000 tensors", send_model, copy_on_device, 1, 0);
  ok(coord_device_stats_get(&stats));
  require(stats.sent[COORD_PATH_IPC] && !stats.fallbacks, "those did not go by CUDA IPC");
  row("through host memory", publish, copy_through_pinned, 1, 0.85);
  row("mixing two", mix, copy_on_device, 1.5, 0.85);
  row("the sum of two", reduce, copy_on_device, 1.5, 0.85);
}

static void measure_all(void) {
  coord_barrier *end = NULL;
  uint64_t count = bytes / sizeof(float);
  require(rounds <= MOST_ROUNDS && count >= MODEL_TENSORS, "the rounds, or the size");
  ok(coord_connect(NULL, &client));
  ok(coord_device_find("cuda:0", &gpu));
  ok(coord_tensor_new_on(gpu, COORD_F32, 1, &count, &x));
  ok(coord_tensor_new_on(gpu, COORD_F32, 1, &count, &y));
  ok(coord_buffer_open(client, "weights", 1, NULL, &buffer));
  ok(coord_barrier_open(client, "end", NULL, 0, NULL, &end));
  ok(coord_team_open(client, NULL, NULL, &team));
  ok(coord_handle(client, "post_recv", post_recv, NULL));
  ok(coord_handle(client, "take", take, NULL));
  ok(coord_handle(client, "fetch", fetch, NULL));
  whole = list_of(1);
  model = list_of(MODEL_TENSORS);
  if (strcmp(coord_client_name(client), "w/0") == 0)
    report();
  ok(coord_barrier_wait(end, NULL, NULL));
  coord_client_close(client);
  coord_value_free(whole);
  coord_value_free(model);
  coord_tensor_free(x);
  coord_tensor_free(y);
}

int main(int argc, char **argv) {
  run_work(argc, argv, (struct work[]){{"gpu", measure_all}, {NULL, NULL}});
  return 0;
}
