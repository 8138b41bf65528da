#include "os/memory/refcounts.h"

#include "os/memory/arena.h"
#include "os/os.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

enum { NOTES_AT_ONCE = 256 };

struct holder {
  struct entry entry;
  struct ledger *ledger;
  uint64_t node;
  int socket;
  struct event *readable;
  struct list holds;
  uint64_t *windows;
  uint32_t window_count, window_capacity;
  uint64_t returned; /* warm bytes that it may not have picked up */
};

struct account {
  struct entry entry;
  uint64_t locator, bytes;
  uint64_t maker; /* 0 until the first grant is read */
  size_t holds;
};

/* It exists while its count is not 0. */
struct hold {
  struct entry entry;
  struct list in_holder;
  struct account *account;
  uint64_t key[2];
  int64_t count;
};

struct ledger {
  struct os *os;
  int memory; /* the agent's pool owns it */
  struct holder *own;
  struct table holders, accounts, holds;
};

static struct holder *find_holder(struct ledger *ledger, uint64_t node) {
  return TABLE_FIND(&ledger->holders, &node, sizeof node, struct holder, entry);
}

static struct account *find_account(struct ledger *ledger, uint64_t locator) {
  return TABLE_FIND(&ledger->accounts, &locator, sizeof locator, struct account, entry);
}

static void settle(struct ledger *ledger, struct account *account) {
  if (account->holds || !account->maker)
    return;
  struct holder *maker = find_holder(ledger, account->maker);
  struct ledger_note note = {NOTE_RETURN, account->locator, 0, account->bytes};
  bool warm = maker && maker->returned + note.bytes <= WARM_BYTES;
  if (warm) {
    maker->returned += note.bytes;
  } else {
    pool_free_range(ledger->os->pool, locator_offset(note.locator), note.bytes);
    note.bytes = 0;
  }
  if (maker == ledger->own)
    pool_take_back(ledger->os->pool, note.locator, note.bytes);
  else if (maker && send(maker->socket, &note, sizeof note, MSG_DONTWAIT | MSG_NOSIGNAL) < 0 &&
           warm)
    pool_free_range(ledger->os->pool, locator_offset(note.locator), note.bytes);
  table_remove(&ledger->accounts, &account->entry);
  free(account);
}

static void free_hold(struct ledger *ledger, struct hold *hold) {
  hold->account->holds--;
  list_remove(&hold->in_holder);
  table_remove(&ledger->holds, &hold->entry);
  free(hold);
}

static coord_status count(struct holder *holder, struct account *account, int delta) {
  if (!holder)
    return COORD_OK; /* it has gone */
  struct ledger *ledger = holder->ledger;
  uint64_t key[2] = {holder->node, account->locator};
  struct hold *hold = TABLE_FIND(&ledger->holds, key, sizeof key, struct hold, entry);
  if (!hold) {
    if (!(hold = calloc(1, sizeof *hold)))
      return FAIL_MEMORY();
    memcpy(hold->key, key, sizeof key);
    if (table_add(&ledger->holds, &hold->entry, hold->key, sizeof key) != COORD_OK) {
      free(hold);
      return COORD_LIMIT;
    }
    hold->account = account;
    account->holds++;
    list_append(&holder->holds, &hold->in_holder);
  }
  if ((hold->count += delta) == 0)
    free_hold(ledger, hold);
  return COORD_OK;
}

static coord_status open_account(struct ledger *ledger, uint64_t locator, struct account **found) {
  if ((*found = find_account(ledger, locator)))
    return COORD_OK;
  struct account *account = calloc(1, sizeof *account);
  if (!account)
    return FAIL_MEMORY();
  account->locator = locator;
  if (table_add(&ledger->accounts, &account->entry, &account->locator, sizeof locator) !=
      COORD_OK) {
    free(account);
    return COORD_LIMIT;
  }
  *found = account;
  return COORD_OK;
}

static coord_status take(struct holder *sender, const struct ledger_note *note) {
  struct ledger *ledger = sender->ledger;
  struct account *account = NULL;
  if (!locator_valid(note->locator))
    return COORD_OK;
  if (note->type == NOTE_WINDOW) {
    TRY(ARRAY_RESERVE(sender->windows, sender->window_capacity, sender->window_count + 1));
    sender->windows[sender->window_count++] = note->locator;
    return COORD_OK;
  }
  TRY(open_account(ledger, note->locator, &account));
  if (note->type == NOTE_FIRST_GRANT) {
    TRY(count(sender, account, 1));
    account->maker = sender->node;
    account->bytes = note->bytes;
    sender->returned = 0;
  }
  TRY(note->type == NOTE_RELEASE ? count(sender, account, -1)
                                 : count(find_holder(ledger, note->holder), account, 1));
  settle(ledger, account);
  return COORD_OK;
}

coord_status ledger_take_own(struct ledger *ledger, const struct ledger_note *note) {
  return take(ledger->own, note);
}

/* Frees the pages of all the window's blocks that nobody holds. */
static void free_unheld(struct ledger *ledger, uint64_t window) {
  uint64_t step = UINT64_C(1) << locator_class(window);
  uint64_t end = window + window_size(locator_class(window));
  uint64_t from = window;
  for (uint64_t at = window; at <= end; at += step) {
    if (at < end && !find_account(ledger, at))
      continue;
    if (at > from)
      pool_free_range(ledger->os->pool, locator_offset(from), at - from);
    from = at + step;
  }
}

static void free_holder(struct holder *holder, bool gone) {
  struct ledger *ledger = holder->ledger;
  table_remove(&ledger->holders, &holder->entry);
  for (struct hold *hold; (hold = LIST_POP(&holder->holds, struct hold, in_holder));) {
    struct account *account = hold->account;
    free_hold(ledger, hold);
    if (gone)
      settle(ledger, account);
  }
  for (uint32_t i = 0; i < holder->window_count && gone; i++)
    free_unheld(ledger, holder->windows[i]);
  os_unwatch(holder->readable, holder->socket);
  free(holder->windows);
  free(holder);
}

/* A ledger that has missed a note could free what is in use, so it stops the host instead. */
static void give_up(struct ledger *ledger) {
  TABLE_EACH (struct holder, holder, &ledger->holders, entry)
    if (holder->readable)
      event_del(holder->readable);
  node_unlink(ledger->os->node, HUB_ID, "the agent is out of memory");
  ledger->os->progress = true;
}

static void on_readable(evutil_socket_t socket, short what, void *argument) {
  struct holder *holder = argument;
  for (int i = 0; i < NOTES_AT_ONCE; i++) {
    struct ledger_note note;
    ssize_t size = recv(socket, &note, sizeof note, MSG_DONTWAIT);
    if (size == 0)
      free_holder(holder, true);
    if (size <= 0) /* after ECONNRESET, which is reported once, its last notes are still there */
      return;
    if (size == sizeof note && take(holder, &note) != COORD_OK) {
      give_up(holder->ledger);
      return;
    }
  }
}

static coord_status add_holder(struct ledger *ledger, uint64_t node, struct holder **made) {
  struct holder *holder = calloc(1, sizeof *holder);
  if (!holder)
    return FAIL_MEMORY();
  *holder = (struct holder){.ledger = ledger, .node = node, .socket = -1};
  if (table_add(&ledger->holders, &holder->entry, &holder->node, sizeof node) != COORD_OK) {
    free(holder);
    return COORD_LIMIT;
  }
  *made = holder;
  return COORD_OK;
}

coord_status ledger_new(struct os *os) {
  struct ledger *ledger = os->ledger = calloc(1, sizeof *ledger);
  if (!ledger)
    return FAIL_MEMORY();
  ledger->os = os;
  TRY(add_holder(ledger, os->node->id, &ledger->own));
  TRY(memory_new("coord-pool", 1 << CLASS_LEAST, &ledger->memory));
  TRY(pool_adopt(ledger->memory, -1, &os->pool));
  pool_keep_ledger(os->pool, ledger);
  return COORD_OK;
}

coord_status ledger_admit(struct ledger *ledger, uint64_t node, int *memory, int *socket) {
  struct holder *holder = NULL;
  int pair[2];
  TRY(add_holder(ledger, node, &holder));
  if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair) != 0) {
    int error = errno;
    free_holder(holder, false);
    return os_fail(error, "the agent cannot take another process");
  }
  holder->socket = pair[0];
  if (!(holder->readable = os_watch(ledger->os, pair[0], EV_READ, on_readable, holder))) {
    free_holder(holder, false);
    close(pair[1]);
    return FAIL_MEMORY();
  }
  *memory = ledger->memory;
  *socket = pair[1];
  return COORD_OK;
}

void ledger_free(struct ledger *ledger) {
  if (!ledger)
    return;
  if (ledger->os->pool)
    pool_keep_ledger(ledger->os->pool, NULL);
  TABLE_EACH (struct holder, holder, &ledger->holders, entry)
    free_holder(holder, false);
  TABLE_EACH (struct account, account, &ledger->accounts, entry) {
    table_remove(&ledger->accounts, &account->entry);
    free(account);
  }
  free(ledger);
}
