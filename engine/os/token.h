/* The run's token: the secret that every TCP link is authenticated by.
 *
 * It never appears in a command line or an environment. A node that starts processes keeps it in a
 * memfd, and tells them that file's name under /proc, which only the same user can open. */
#ifndef OS_TOKEN_H
#define OS_TOKEN_H

#include <coord/status.h>

enum { TOKEN_LEAST = 16, TOKEN_MOST = 1024 };

struct token {
  char text[TOKEN_MOST + 1];
  size_t size;
  int descriptor;
  char file[48];
};

/* Reads a token from a file, or from standard input if `path` is "-", and ignores a byte-order mark
 * and surrounding white space. A `path` of "@coord-meeting:PORT" is the abstract socket on which
 * the same user's coordinator hands the token out; that gives COORD_NOT_FOUND while there is none.
 * Makes a random token if `path` is NULL. `token_close` must follow, even if this fails. */
coord_status token_open(struct token *token, const char *path);

/* Stores the token in a memfd, and sets `file` to its name. */
coord_status token_publish(struct token *token);
void token_close(struct token *token);

/* Returns the name of the file, or "" if there is no token or it has not been published. */
static inline const char *token_file(const struct token *token) {
  return token ? token->file : "";
}

#endif
