#include "os/process/spawn.h"

#include "os/os.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

/* A list of strings that it owns, ended by NULL. */
struct words {
  char **at;
  uint32_t count, capacity;
};

struct exec {
  struct words argv, env;
  struct words paths; /* where the program may be */
  char *cwd;
  const int *outputs;
  const struct rlimit *files;
  pid_t parent;
  volatile int error; /* written by the child, which shares this memory until it executes */
  volatile bool entered;
};

/* Adds `first`, the character `between` unless it is 0, and `second`. */
static coord_status add_word(struct words *words, const char *first, size_t first_size,
                             char between, const char *second, size_t second_size) {
  if (memchr(first, '\0', first_size) || memchr(second, '\0', second_size))
    return FAIL(COORD_INVALID, "a command or its environment cannot hold a zero byte");
  TRY(ARRAY_RESERVE(words->at, words->capacity, words->count + 2));
  char *word = calloc(1, first_size + second_size + 2);
  if (!word)
    return FAIL_MEMORY();
  memcpy(word, first, first_size);
  word[first_size] = between;
  memcpy(word + first_size + (between != '\0'), second, second_size);
  words->at[words->count++] = word;
  words->at[words->count] = NULL;
  return COORD_OK;
}

static void free_words(struct words *words) {
  for (uint32_t i = 0; i < words->count; i++)
    free(words->at[i]);
  free((void *)words->at);
}

static char **find_variable(const struct words *env, const char *name, size_t size) {
  for (uint32_t i = 0; i < env->count; i++)
    if (!strncmp(env->at[i], name, size) && env->at[i][size] == '=')
      return &env->at[i];
  return NULL;
}

static coord_status set_variable(struct words *env, const char *name, size_t size, const char *text,
                                 size_t text_size) {
  char **old = memchr(name, '\0', size) ? NULL : find_variable(env, name, size);
  if (old) {
    free(*old);
    *old = env->at[--env->count];
    env->at[env->count] = NULL;
  }
  return text ? add_word(env, name, size, '=', text, text_size) : COORD_OK;
}

static coord_status open_field(const coord_value *command, const char *key, coord_reader *reader,
                               coord_item *item) {
  *reader = (coord_reader){command, 0};
  TRY(coord_reader_find(reader, key));
  return coord_reader_next(reader, item);
}

static coord_status prepare_environment(struct exec *exec, const coord_value *command,
                                        const char *const *settings) {
  coord_reader reader;
  coord_item name;
  coord_item text;
  for (char **variable = environ; *variable; variable++)
    TRY(add_word(&exec->env, *variable, strlen(*variable), '\0', "", 0));
  TRY(open_field(command, "env", &reader, &name));
  for (size_t left = name.type == COORD_TYPE_MAP ? name.size : 0; left; left--) {
    TRY(reader_expect(&reader, COORD_TYPE_STRING, &name));
    TRY(coord_reader_next(&reader, &text));
    bool set = text.type == COORD_TYPE_STRING;
    TRY(set_variable(&exec->env, name.data, name.size, set ? text.data : NULL,
                     set ? text.size : 0));
  }
  for (; *settings; settings += 2)
    TRY(set_variable(&exec->env, settings[0], strlen(settings[0]), settings[1],
                     strlen(settings[1])));
  return COORD_OK;
}

/* The program is looked for on the process's own PATH, not the agent's. */
static coord_status prepare_paths(struct exec *exec) {
  const char *program = exec->argv.at[0];
  char **variable = find_variable(&exec->env, "PATH", strlen("PATH"));
  const char *path = variable ? *variable + strlen("PATH=") : "/usr/local/bin:/usr/bin:/bin";
  if (strchr(program, '/'))
    return add_word(&exec->paths, "", 0, '\0', program, strlen(program));
  for (;; path++) {
    size_t size = strcspn(path, ":");
    TRY(add_word(&exec->paths, path, size, size ? '/' : '\0', program, strlen(program)));
    path += size;
    if (!*path)
      return COORD_OK;
  }
}

static coord_status prepare(struct exec *exec, const coord_value *command,
                            const char *const *settings) {
  coord_reader reader;
  coord_item item;
  TRY(open_field(command, "argv", &reader, &item));
  for (size_t left = item.type == COORD_TYPE_LIST ? item.size : 0; left; left--) {
    TRY(reader_expect(&reader, COORD_TYPE_STRING, &item));
    TRY(add_word(&exec->argv, item.data, item.size, '\0', "", 0));
  }
  TRY(open_field(command, "cwd", &reader, &item));
  if (!exec->argv.count || item.type != COORD_TYPE_STRING)
    return FAIL(COORD_INVALID, "a command needs a program, and a folder to run in");
  if (!(exec->cwd = text_copy(item.data, item.size)))
    return FAIL_MEMORY();
  TRY(prepare_environment(exec, command, settings));
  return prepare_paths(exec);
}

/* Runs between vfork and exec, so it makes system calls and nothing else. */
static int exec_in_child(struct exec *exec) {
  sigset_t none;
  sigemptyset(&none);
  for (int number = 1; number < NSIG; number++)
    sigaction(number, &(struct sigaction){.sa_handler = SIG_DFL}, NULL);
  int input = open("/dev/null", O_RDONLY | O_CLOEXEC);
  if (input < 0)
    return errno;
  /* The child gets a process group and not a session. The scheduler groups threads by session,
   * which doubles the cost of a yield to another worker. So the controlling terminal, if there is
   * one, is given up explicitly. */
  int terminal = open("/dev/tty", O_RDWR | O_CLOEXEC | O_NOCTTY);
  if (terminal >= 0)
    ioctl(terminal, TIOCNOTTY);
  if (setpgid(0, 0) != 0 || prctl(PR_SET_PDEATHSIG, SIGKILL) != 0 || getppid() != exec->parent ||
      dup2(input, STDIN_FILENO) < 0 || dup2(exec->outputs[0], STDOUT_FILENO) < 0 ||
      dup2(exec->outputs[1], STDERR_FILENO) < 0 || chdir(exec->cwd) != 0)
    return errno;
  exec->entered = true;
  setrlimit(RLIMIT_NOFILE, exec->files);
  sigprocmask(SIG_SETMASK, &none, NULL);
  int error = ENOENT;
  for (uint32_t i = 0; i < exec->paths.count; i++) {
    execve(exec->paths.at[i], exec->argv.at, exec->env.at);
    error = errno == ENOENT || errno == ENOTDIR ? error : errno;
  }
  return error;
}

/* For a script with a wrong #! line the kernel reports only ENOENT, so this finds the real
 * cause. */
static coord_status fail_to_run(const struct exec *exec, int error) {
  const char *program = exec->argv.at[0];
  char line[256] = "";
  int folder = open(exec->cwd, O_PATH | O_CLOEXEC);
  int file = -1;
  for (uint32_t i = 0; i < exec->paths.count && file < 0; i++)
    file = openat(folder, exec->paths.at[i], O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  bool script = file >= 0 && read(file, line, sizeof line - 1) > 2 && !strncmp(line, "#!", 2);
  descriptor_close(file);
  descriptor_close(folder);
  line[strcspn(line, "\n")] = '\0';
  if (script && error == ENOENT && strchr(line, '\r'))
    return FAIL(COORD_IO, "'%s' could not be run: its #! line ends in CRLF; save it with LF",
                program);
  if (script && error == ENOENT)
    return FAIL(COORD_IO, "'%s' could not be run: there is no program for its line %s", program,
                line);
  if (error == ENOEXEC)
    return FAIL(COORD_IO,
                "'%s' could not be run: it is no program for this machine, and does not begin "
                "with #! as a script must",
                program);
  return os_fail(error, "'%s' could not be run", program);
}

static coord_status fork_and_exec(struct exec *exec, pid_t *pid) {
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  sigprocmask(SIG_SETMASK, &all, &before);
  /* posix_spawn cannot ask for the parent's death signal, and fork copies the agent's tables. */
  // NOLINTBEGIN(clang-analyzer-security.insecureAPI.vfork,clang-analyzer-unix.Vfork)
  pid_t child = vfork();
  if (child == 0) {
    exec->error = exec_in_child(exec);
    _exit(127);
  }
  // NOLINTEND(clang-analyzer-security.insecureAPI.vfork,clang-analyzer-unix.Vfork)
  int error = child < 0 ? errno : exec->error;
  sigprocmask(SIG_SETMASK, &before, NULL);
  *pid = child;
  if (!error)
    return COORD_OK;
  if (child < 0)
    return os_fail(error, "no process could be made");
  waitpid(child, NULL, 0);
  return exec->entered ? fail_to_run(exec, error)
                       : os_fail(error, "the folder '%s' could not be entered", exec->cwd);
}

coord_status spawn(const coord_value *command, const char *const *settings, const int outputs[2],
                   const struct rlimit *files, pid_t *pid) {
  struct exec exec = {.outputs = outputs, .files = files, .parent = getpid()};
  coord_status status = prepare(&exec, command, settings);
  if (status == COORD_OK)
    status = fork_and_exec(&exec, pid);
  free_words(&exec.argv);
  free_words(&exec.env);
  free_words(&exec.paths);
  free(exec.cwd);
  return status;
}
