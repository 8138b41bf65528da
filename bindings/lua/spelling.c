/* The nearest right name for a misspelt one. */
#include "binding.h"

#include <string.h>

enum { LONGEST = 64 }; /* a longer word is near nothing */

static int folded(char letter) {
  return letter >= 'A' && letter <= 'Z' ? letter - 'A' + 'a' : letter;
}

static bool same(char a, char b) {
  return folded(a) == folded(b);
}

static size_t least(size_t a, size_t b) {
  return a < b ? a : b;
}

/* How many insertions, deletions, replacements and swaps of neighbours turn `a` into `b`. */
static size_t distance(const char *a, size_t a_size, const char *b, size_t b_size) {
  size_t rows[3][LONGEST + 1] = {{0}}; /* row i is for the first i letters of a */
  for (size_t j = 0; j <= b_size; j++)
    rows[0][j] = j;
  for (size_t i = 1; i <= a_size; i++) {
    size_t *row = rows[i % 3];
    const size_t *above = rows[(i - 1) % 3];
    row[0] = i;
    for (size_t j = 1; j <= b_size; j++) {
      row[j] = least(least(above[j], row[j - 1]) + 1, above[j - 1] + !same(a[i - 1], b[j - 1]));
      if (i > 1 && j > 1 && same(a[i - 1], b[j - 2]) && same(a[i - 2], b[j - 1]))
        row[j] = least(row[j], rows[(i - 2) % 3][j - 2] + 1);
    }
  }
  return rows[a_size % 3][b_size];
}

const char *binding_nearest(const char *word, const char *const *names) {
  size_t size = strlen(word);
  if (size > LONGEST)
    return NULL;
  const char *nearest = NULL;
  size_t too_far = (size + 2) / 3 + 1; /* one edit is allowed for every three letters begun */
  for (; *names; names++) {
    size_t name_size = strlen(*names);
    size_t edits = name_size <= LONGEST ? distance(word, size, *names, name_size) : too_far;
    if (edits < too_far) {
      nearest = *names;
      too_far = edits;
    }
  }
  return nearest;
}
