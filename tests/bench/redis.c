/* Redis's side of the benchmarks: `redis NAME ROUNDS BYTES ADDRESS`. Commands and replies are
 * hiredis's. It has no TLS before version 1, so its bytes go by a channel. */
#include "channel.h"
#include "measure.h"

#include <hiredis.h>
#include <stdlib.h>
#include <string.h>

static struct channel channel;
static redisReader *reader;
static char *memory;

static char *commands;
static size_t commands_size, commands_capacity;

static void append(int count, const char **words, const size_t *sizes) {
  char *command = NULL;
  int size = redisFormatCommandArgv(&command, count, words, sizes);
  require(size > 0, "formatting a command");
  if (commands_size + (size_t)size > commands_capacity) {
    commands = realloc(commands, commands_capacity = 2 * (commands_size + (size_t)size));
    require(commands, "there is not enough memory");
  }
  memcpy(commands + commands_size, command, (size_t)size);
  commands_size += (size_t)size;
  redisFreeCommand(command);
}

/* Sends the commands that have been appended first, as `redisGetReply` does. */
static redisReply *next_reply(void) {
  static char piece[1 << 14];
  void *reply = NULL;
  if (commands_size)
    channel_write(channel, commands, commands_size);
  commands_size = 0;
  while (redisReaderGetReply(reader, &reply) == REDIS_OK && !reply)
    redisReaderFeed(reader, piece, channel_read(channel, piece, sizeof piece));
  require(reply && ((redisReply *)reply)->type != REDIS_REPLY_ERROR, "a reply");
  return reply;
}

static void check_reply(long number) {
  redisReply *reply = next_reply();
  require(reply->type == REDIS_REPLY_STRING && reply->len == bytes, "the size of a reply");
  pages_check(reply->str, bytes, number);
  freeReplyObject(reply);
}

static void append_echo(long number) {
  pages_mark(memory, bytes, number);
  append(2, (const char *[]){"ECHO", memory}, (size_t[]){4, bytes});
}

static void call_round(long number) {
  append_echo(number);
  check_reply(number);
}

static void calls(void) {
  memory = pages_new(bytes);
  measure(call_round, true);
}

static void batch_round(long number) {
  for (long i = 0; i < BATCH; i++)
    append_echo(number * BATCH + i);
  for (long i = 0; i < BATCH; i++)
    check_reply(number * BATCH + i);
}

static void pipelined_calls(void) {
  memory = pages_new(bytes);
  measure_batches(batch_round);
}

static void get_round(long number) {
  append(2, (const char *[]){"GET", "key"}, (size_t[]){3, 3});
  check_reply(1);
}

/* The value is there already, so it crosses once. */
static void fetches(void) {
  pages_mark(memory = pages_new(bytes), bytes, 1);
  append(3, (const char *[]){"SET", "key", memory}, (size_t[]){3, 3, bytes});
  freeReplyObject(next_reply());
  measure(get_round, true);
}

int main(int argc, char **argv) {
  static const struct work works[] = {
      {"call", calls}, {"pipelined", pipelined_calls}, {"get", fetches}, {NULL, NULL}};
  require(argc > 4 && (reader = redisReaderCreate()), "the address of the server");
  reader->maxbuf = 0; /* it keeps its buffer, which suits large replies */
  channel = channel_dial(argv[4]);
  run_work(argc, argv, works);
  return 0;
}
