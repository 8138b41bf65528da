/* About the limit of TLS on loopback: two processes and OpenSSL. `bare_tls NAME ROUNDS BYTES
 * FOLDER`.
 */
#include "channel.h"
#include "measure.h"

static struct channel channel;
static long rank;
static char *memory;

static void receive(size_t size, long number) {
  for (size_t at = 0; at < size;)
    at += channel_read(channel, memory + at, size - at);
  pages_check(memory, size, number);
}

static void exchange(long number, size_t answer) {
  if (rank == 0) {
    pages_mark(memory, bytes, number);
    channel_write(channel, memory, bytes);
    receive(answer, number);
  } else {
    receive(bytes, number);
    channel_write(channel, memory, answer);
  }
}

/* What is larger than a small message is answered with one. */
static void exchange_round(long number) {
  exchange(number, SMALL_BYTES);
}

static void blocking(void) {
  memory = pages_new(bytes);
  measure(exchange_round, rank == 0);
}

static void polling(void) {
  channel_poll(channel);
  blocking();
}

int main(int argc, char **argv) {
  static const struct work works[] = {{"blocking", blocking}, {"polling", polling}, {NULL, NULL}};
  char address[32];
  require(argc > 4, "the folder of the certificate");
  int listener = channel_listen(address, sizeof address);
  rank = fork_ranks(2, true);
  channel = rank ? channel_accept(listener, argv[4]) : channel_dial(address);
  run_work(argc, argv, works);
  return join_ranks();
}
