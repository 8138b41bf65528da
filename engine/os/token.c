#include "os/token.h"

#include "os/link/address.h"
#include "os/os.h"

#include <errno.h>
#include <fcntl.h>
#include <iconv.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/time.h>
#include <sys/un.h>
#include <unistd.h>

enum { FILE_MOST = 4 * TOKEN_MOST, HANDED_WITHIN = 5 };

static const char MEETING[] = "@coord-meeting:";

/* Drops a byte-order mark, and converts UTF-16 to UTF-8 in place. Returns the new size. */
static size_t decode(char text[FILE_MOST], size_t size) {
  char utf8[FILE_MOST];
  char *from = text;
  char *to = utf8;
  size_t left = size;
  size_t room = sizeof utf8;
  if (size >= 3 && !memcmp(text, "\xef\xbb\xbf", 3)) {
    memmove(text, text + 3, size - 3);
    return size - 3;
  }
  if (size < 2 || (memcmp(text, "\xff\xfe", 2) != 0 && memcmp(text, "\xfe\xff", 2) != 0))
    return size;
  iconv_t converter = iconv_open("UTF-8", "UTF-16");
  if ((intptr_t)converter == -1)
    return size;
  if (iconv(converter, &from, &left, &to, &room) == 0)
    memcpy(text, utf8, size = sizeof utf8 - room);
  iconv_close(converter);
  explicit_bzero(utf8, sizeof utf8);
  return size;
}

static coord_status read_token(struct token *token, const char *path) {
  char text[FILE_MOST];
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
  end = decode(text, end);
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

/* Anyone can bind an abstract socket, so only this user's is believed. */
static coord_status receive_token(struct token *token, int link, const char *name) {
  struct sockaddr_un address = {.sun_family = AF_UNIX};
  const struct timeval patience = {.tv_sec = HANDED_WITHIN};
  size_t length = strnlen(name, sizeof address.sun_path);
  socklen_t size = (socklen_t)(offsetof(struct sockaddr_un, sun_path) + length);
  memcpy(address.sun_path + 1, name + 1, length - 1);
  if (link < 0 || setsockopt(link, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof patience) != 0 ||
      setsockopt(link, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience) != 0)
    return os_fail(errno, "the token could not be asked for");
  const char *port = name + strlen(MEETING);
  bool connected = connect(link, (struct sockaddr *)&address, size) == 0;
  if (connected && !socket_is_same_user(link))
    return FAIL(COORD_DENIED, "another user's job meets at port %.20s: choose another port", port);
  ssize_t received = connected ? recv(link, token->text, TOKEN_MOST, MSG_WAITALL) : 0;
  if (received < TOKEN_LEAST)
    return FAIL(COORD_NOT_FOUND, "no job of this user meets at port %.20s of this host", port);
  token->size = (size_t)received;
  return COORD_OK;
}

coord_status token_open(struct token *token, const char *path) {
  *token = (struct token){.size = 64, .descriptor = -1};
  if (path && !strncmp(path, MEETING, strlen(MEETING))) {
    int link = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    coord_status status = receive_token(token, link, path);
    descriptor_close(link);
    return status;
  }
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
  descriptor_close(token->descriptor);
  explicit_bzero(token->text, sizeof token->text);
}
