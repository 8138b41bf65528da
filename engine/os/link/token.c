#include "os/link/token.h"

#include "os/os.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>

coord_status random_hex(char *text, size_t size) {
  if (getrandom(text, size, 0) != (ssize_t)size)
    return os_fail(errno, "the system gave no random bytes");
  for (size_t i = 0; i < size; i++)
    text[i] = "0123456789abcdef"[text[i] & 15];
  text[size - 1] = '\0';
  return COORD_OK;
}

/* Takes away a byte-order mark, and makes UTF-16 that holds only ASCII into that. */
static size_t make_plain(char *text, size_t size) {
  if (size >= 3 && !memcmp(text, "\xef\xbb\xbf", 3)) {
    memmove(text, text + 3, size - 3);
    return size - 3;
  }
  bool little = size >= 2 && !memcmp(text, "\xff\xfe", 2);
  if (size % 2 || !(little || (size && !memcmp(text, "\xfe\xff", 2))))
    return size;
  for (size_t at = 2; at < size; at += 2)
    if (text[at + little])
      return size;
  for (size_t at = 2; at < size; at += 2)
    text[at / 2 - 1] = text[at + !little];
  return size / 2 - 1;
}

static coord_status read_token(struct token *token, const char *path) {
  char text[4 * TOKEN_MOST];
  FILE *file = strcmp(path, "-") ? fopen(path, "rbe") : fdopen(dup(STDIN_FILENO), "rb");
  size_t end = file ? fread(text, 1, sizeof text, file) : 0;
  int error = !file || ferror(file) ? errno : 0;
  if (file)
    (void)fclose(file);
  if (error) {
    coord_status status = os_fail(error, "the token file %.1500s could not be read", path);
    return status == COORD_IO ? COORD_INVALID : status;
  }
  size_t start = 0;
  end = make_plain(text, end);
  while (start < end && strchr(" \t\r\n", text[start]))
    start++;
  while (start < end && strchr(" \t\r\n", text[end - 1]))
    end--;
  token->size = end - start;
  if (token->size < TOKEN_LEAST || token->size > TOKEN_MOST)
    return FAIL(COORD_INVALID, "%s does not hold a token, which has %d to %d characters", path,
                TOKEN_LEAST, TOKEN_MOST);
  memcpy(token->text, text + start, token->size);
  explicit_bzero(text, sizeof text);
  return COORD_OK;
}

coord_status token_open(struct token *token, const char *path) {
  *token = (struct token){.size = 64, .descriptor = -1};
  return path ? read_token(token, path) : random_hex(token->text, token->size + 1);
}

coord_status token_publish(struct token *token) {
  token->descriptor = memfd_create("coord-token", MFD_CLOEXEC);
  if (token->descriptor < 0 || fchmod(token->descriptor, 0600) != 0 ||
      write(token->descriptor, token->text, token->size) != (ssize_t)token->size)
    return os_fail(errno, "the token could not be kept");
  (void)snprintf(token->file, sizeof token->file, "/proc/%d/fd/%d", getpid(), token->descriptor);
  return COORD_OK;
}

void token_close(struct token *token) {
  os_unwatch(NULL, token->descriptor);
  explicit_bzero(token->text, sizeof token->text);
}
