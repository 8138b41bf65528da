/* Intrusive circular lists. A zeroed head is an empty list, and a zeroed node is in none. */
#ifndef BASE_LIST_H
#define BASE_LIST_H

#include <stdbool.h>
#include <stddef.h>

struct list {
  struct list *next, *prev;
};

#define CONTAINER(pointer, type, member)                                                           \
  ((type *)(void *)((char *)(pointer)-offsetof(type, member)))
#define COUNT_OF(array) (sizeof(array) / sizeof *(array))

static inline bool list_empty(const struct list *head) {
  return !head->next || head->next == head;
}

static inline bool list_linked(const struct list *node) {
  return node->next != NULL;
}

static inline void list_insert_after(struct list *at, struct list *node) {
  if (!at->next)
    at->next = at->prev = at;
  node->prev = at;
  node->next = at->next;
  at->next->prev = node;
  at->next = node;
}

static inline void list_append(struct list *head, struct list *node) {
  list_insert_after(head->prev ? head->prev : head, node);
}

/* Does nothing to a node that is in no list. */
static inline void list_remove(struct list *node) {
  if (!node->next)
    return;
  node->prev->next = node->next;
  node->next->prev = node->prev;
  node->next = node->prev = NULL;
}

/* Takes the node out of any list that it is in, and appends it to this one. */
static inline void list_move(struct list *head, struct list *node) {
  list_remove(node);
  list_append(head, node);
}

/* Moves all of `from` into `to`, which is overwritten. */
static inline void list_take(struct list *to, struct list *from) {
  *to = (struct list){0};
  if (list_empty(from))
    return;
  *to = *from;
  to->next->prev = to->prev->next = to;
  *from = (struct list){0};
}

/* Returns the struct that contains the node after `at`, or NULL at the end of the list. */
static inline void *list_after(const struct list *head, const struct list *at, size_t offset) {
  return at->next && at->next != head ? (char *)at->next - offset : NULL;
}

static inline void *list_pop(struct list *head, size_t offset) {
  if (list_empty(head))
    return NULL;
  struct list *node = head->next;
  head->next = node->next;
  node->next->prev = head;
  node->next = node->prev = NULL;
  return (char *)node - offset;
}

#define LIST_HEAD_OF(head, type, member) ((type *)list_after(head, head, offsetof(type, member)))
#define LIST_POP(head, type, member) ((type *)list_pop(head, offsetof(type, member)))

/* The body may remove `item`, and no other. */
// NOLINTBEGIN(bugprone-macro-parentheses): a type cannot be in parentheses
#define LIST_EACH(type, item, head, member)                                                        \
  for (type *item = LIST_HEAD_OF(head, type, member), *item##_next = NULL;                         \
       item && (item##_next = list_after(head, &item->member, offsetof(type, member)), true);      \
       item = item##_next)
// NOLINTEND(bugprone-macro-parentheses)

#endif
