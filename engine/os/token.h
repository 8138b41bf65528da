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

/* Reads a token, as an editor saves it: less a byte-order mark and the blank space around it; makes
 * one up if `path` is NULL, and reads standard input if it is "-". `token_close` follows, also if
 * this fails. */
coord_status token_open(struct token *token, const char *path);

/* Gives the token its `file`. */
coord_status token_publish(struct token *token);
void token_close(struct token *token);

/* Returns the name of the file, or "" if there is no token or it has not been published. */
static inline const char *token_file(const struct token *token) {
  return token ? token->file : "";
}

#endif
