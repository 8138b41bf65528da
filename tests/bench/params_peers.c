/* The work of params.c, for a bare hash table (`bare KEYS`) and for Redis (`redis KEYS 0 SOCKET`).
 */
#include "params.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

enum { AHEAD = 24, KEYS_A_COMMAND = 1000 };

/* Open addressing with prefetching. It doubles when three quarters full; 0 is not a key. */
struct __attribute__((packed)) slot {
  uint64_t key;
  float value;
};

struct table {
  struct slot *slots;
  unsigned bits;
  size_t count;
};

static size_t home(struct table table, uint64_t key) {
  key = (key ^ key >> 32) * UINT64_C(0x9e3779b97f4a7c15);
  return (key ^ key >> 32) * UINT64_C(0xd6e8feb86659fd93) >> (64 - table.bits);
}

static struct slot *slot_of(struct table table, uint64_t key) {
  size_t at = home(table, key);
  while (table.slots[at].key != key && table.slots[at].key)
    at = (at + 1) & (((size_t)1 << table.bits) - 1);
  return &table.slots[at];
}

static struct table grown(struct table old) {
  size_t size = sizeof(struct slot) << (old.bits + 1);
  struct table table = {calloc(1, size), old.bits + 1, old.count};
  require(table.slots, "there is not enough memory");
  pages_mark(table.slots, size, 0); /* a page that is read first costs two faults */
  for (size_t i = 0; old.slots && i < (size_t)1 << old.bits; i++)
    if (old.slots[i].key)
      *slot_of(table, old.slots[i].key) = old.slots[i];
  free(old.slots);
  return table;
}

static void fill_and_read(unsigned bits) {
  struct workload rows = workload_new();
  float *pulled = pages_new(rows.count * sizeof *pulled);
  double start = seconds();
  struct table table = grown((struct table){.bits = bits - 1});
  for (size_t i = 0; i < rows.count; i++) {
    if (table.count == (size_t)3 << (table.bits - 2))
      table = grown(table);
    if (i + AHEAD < rows.count)
      __builtin_prefetch(&table.slots[home(table, rows.keys[i + AHEAD])]);
    struct slot *slot = slot_of(table, rows.keys[i]);
    table.count += !slot->key;
    *slot = (struct slot){rows.keys[i], slot->value + rows.values[i]};
  }
  for (size_t i = 0; i < rows.count; i++) {
    if (i + AHEAD < rows.count)
      __builtin_prefetch(&table.slots[home(table, rows.keys[i + AHEAD])]);
    pulled[i] = slot_of(table, rows.keys[i])->value;
  }
  report_seconds(seconds() - start);
  workload_check(rows, pulled);
}

static void bare(void) {
  fill_and_read(7);
}

/* One that is told beforehand how many keys will come. */
static void sized(void) {
  unsigned bits = 7;
  while ((size_t)3 << (bits - 2) < (size_t)rounds)
    bits++;
  fill_and_read(bits);
}

static const char *socket_path;

struct text {
  char *data;
  size_t size;
};

static void put_string(FILE *stream, const void *data, size_t size) {
  fprintf(stream, "$%zu\r\n", size);
  fwrite(data, 1, size, stream);
  fputs("\r\n", stream);
}

/* The commands that set or get all rows, and the replies that they must have. */
static void write_commands(struct workload rows, bool set, struct text *asked, struct text *due) {
  FILE *commands = open_memstream(&asked->data, &asked->size);
  FILE *replies = open_memstream(&due->data, &due->size);
  require(commands && replies, "there is not enough memory");
  for (size_t i = 0; i < rows.count; i++) {
    size_t count = rows.count - i < KEYS_A_COMMAND ? rows.count - i : KEYS_A_COMMAND;
    if (i % KEYS_A_COMMAND == 0) {
      fprintf(commands, "*%zu\r\n$4\r\n%s\r\n", 1 + count * (1 + set), set ? "MSET" : "MGET");
      set ? fputs("+OK\r\n", replies) : fprintf(replies, "*%zu\r\n", count);
    }
    put_string(commands, &rows.keys[i], sizeof *rows.keys);
    put_string(set ? commands : replies, &rows.values[i], sizeof *rows.values);
  }
  fclose(commands);
  fclose(replies);
}

/* Only the exchange is timed: the commands are written before it, and the replies checked after. */
static double pipeline(int server, struct workload rows, bool set) {
  struct text asked;
  struct text due;
  write_commands(rows, set, &asked, &due);
  char *got = pages_new(due.size);
  double start = seconds();
  require(send(server, asked.data, asked.size, 0) == (ssize_t)asked.size, "sending to Redis");
  require(recv(server, got, due.size, MSG_WAITALL) == (ssize_t)due.size, "reading from Redis");
  double taken = seconds() - start;
  require(!memcmp(got, due.data, due.size), "the replies of Redis");
  free(asked.data);
  free(due.data);
  free(got);
  return taken;
}

static void redis(void) {
  struct workload rows = workload_new();
  struct sockaddr_un address = {.sun_family = AF_UNIX};
  int server = socket(AF_UNIX, SOCK_STREAM, 0);
  snprintf(address.sun_path, sizeof address.sun_path, "%s", socket_path);
  require(server >= 0 && !connect(server, (struct sockaddr *)&address, sizeof address),
          "connecting to Redis");
  double setting = pipeline(server, rows, true);
  report_seconds(setting + pipeline(server, rows, false));
  close(server);
}

int main(int argc, char **argv) {
  static const struct work works[] = {
      {"bare", bare}, {"sized", sized}, {"redis", redis}, {NULL, NULL}};
  socket_path = argc > 4 ? argv[4] : "";
  run_work(argc, argv, works);
  return 0;
}
