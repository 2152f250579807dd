/* Starts helper programs. posix_spawn and a pidfd, because a fork stalls a large host, and libuv's
   own spawn takes over SIGCHLD. */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "common/binding/worker.h"
#include "common/system.h"
#include "modules/core/core.h"
#include "modules/core/descriptor.h"

static bool reap(int pidfd, int flags) {
  siginfo_t info = {0};
  return waitid(P_PIDFD, (id_t)pidfd, &info, WEXITED | flags) != 0 || info.si_pid != 0;
}

static bool thaw(int pidfd) { return syscall(SYS_pidfd_send_signal, pidfd, SIGCONT, NULL, 0) == 0; }

/* A needless SIGCONT would swallow the stop that a tracer, such as a leak checker, waits for. */
static bool is_stopped(int pidfd) {
  siginfo_t info = {0};
  return waitid(P_PIDFD, (id_t)pidfd, &info, WSTOPPED | WNOHANG | WNOWAIT) == 0 && info.si_pid != 0;
}

static void *reap_late(void *argument) {
  int pidfd = (int)(intptr_t)argument;
  /* libuv may have made the descriptor one that does not block. */
  while (poll(&(struct pollfd){pidfd, POLLIN, 0}, 1, -1) < 0 && errno == EINTR) {
  }
  reap(pidfd, 0);
  close(pidfd);
  return NULL;
}

/* A child that still runs is left to a thread, so that it never stays a zombie. */
static void release_process(int pidfd) {
  pthread_t thread;
  void *argument = (void *)(intptr_t)pidfd; /* NOLINT(performance-no-int-to-ptr): no pointer */
  bool runs = !reap(pidfd, WNOHANG);
  if (runs && is_stopped(pidfd)) thaw(pidfd);
  if (runs && sb_thread_start(&thread, reap_late, argument) == 0)
    pthread_detach(thread);
  else
    close(pidfd);
}

static int next_spare(int spare, const int *fds, int count) {
  for (int i = 0; i < count; i++)
    if (fds[i] == spare + 1) return next_spare(spare + 1, fds, count);
  return spare + 1;
}

/* Descriptor i of the child is `fds[i]`. A source that would be overwritten goes by way of a number
   that is neither a source nor a target. */
static int arrange(posix_spawn_file_actions_t *actions, const int *fds, int count) {
  int error = 0;
  for (int i = 0, spare = count - 1; i < count && !error; i++)
    if (fds[i] < count)
      error =
          posix_spawn_file_actions_adddup2(actions, fds[i], spare = next_spare(spare, fds, count));
  for (int i = 0, spare = count - 1; i < count && !error; i++) {
    int source = fds[i] < count ? spare = next_spare(spare, fds, count) : fds[i];
    error = posix_spawn_file_actions_adddup2(actions, source, i);
  }
  if (!error) error = posix_spawn_file_actions_addclosefrom_np(actions, count);
  return error == EBADF ? EMFILE : error;
}

/* The child gets no signal settings and no terminal from the host. */
static int spawn(pid_t *pid, char **arguments, char **variables, const int *fds, int count) {
  sigset_t all, none;
  sigfillset(&all);
  sigemptyset(&none);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setsigdefault(&attributes, &all);
  posix_spawnattr_setsigmask(&attributes, &none);
  posix_spawnattr_setflags(&attributes,
                           POSIX_SPAWN_SETSIGDEF | POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSID);
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  int error = arrange(&actions, fds, count);
  if (!error) error = posix_spawn(pid, arguments[0], &actions, &attributes, arguments, variables);
  posix_spawn_file_actions_destroy(&actions);
  posix_spawnattr_destroy(&attributes);
  return error;
}

/* The list's strings, in a userdata that is left on the stack. Nil counts as empty. */
static char **check_texts(lua_State *L, int index) {
  int count = (int)lua_rawlen(L, index);
  char **texts = lua_newuserdatauv(L, (count + 1) * sizeof *texts, 0);
  for (int i = 0; i < count; i++, lua_pop(L, 1)) {
    luaL_argcheck(L, lua_rawgeti(L, index, i + 1) == LUA_TSTRING, index, "holds more than strings");
    texts[i] = (char *)sb_check_text(L, -1);
  }
  texts[count] = NULL;
  return texts;
}

/* (arguments, descriptors, variables?) -> pidfd, pid | nil, err */
static int process_spawn(lua_State *L) {
  lua_settop(L, 3);
  if (!lua_isnil(L, 3)) luaL_checktype(L, 3, LUA_TTABLE);
  luaL_checktype(L, 1, LUA_TTABLE);
  luaL_checktype(L, 2, LUA_TTABLE);
  char **arguments = check_texts(L, 1), **variables = check_texts(L, 3);
  if (!arguments[0]) return luaL_argerror(L, 1, "is empty");
  int fd_count = (int)lua_rawlen(L, 2);
  int *fds = lua_newuserdatauv(L, fd_count * sizeof *fds, 0);
  for (int i = 0; i < fd_count; i++, lua_pop(L, 1)) {
    lua_rawgeti(L, 2, i + 1);
    fds[i] = sb_check_fd(L, -1);
  }
  SbDescriptor *process = sb_new_descriptor(L);
  process->release = release_process;
  pid_t pid;
  int error = spawn(&pid, arguments, variables, fds, fd_count);
  if (!error && (process->fd = (int)syscall(SYS_pidfd_open, pid, 0)) < 0) {
    error = errno;
    if (error != ESRCH && kill(pid, SIGKILL) == 0) waitpid(pid, NULL, 0);
  }
  if (error) return sb_fail_errno(L, error, "start", arguments[0]);
  lua_pushinteger(L, process->pid = pid);
  return 2;
}

static int process_environment(lua_State *L) { /* () -> { "NAME=value", ... } */
  lua_newtable(L);
  for (int i = 0; environ && environ[i]; i++) {
    lua_pushstring(L, environ[i]);
    lua_rawseti(L, -2, i + 1);
  }
  return 1;
}

static int process_reap(lua_State *L) { /* (pidfd) -> whether the process has ended */
  lua_pushboolean(L, reap(sb_check_fd(L, 1), WNOHANG));
  return 1;
}

/* From its pidfd, or a connection to a socket that it has made. One that `spawn` has started leads
   a session and a group, whose number stays reserved while they have a member. */
static pid_t check_helper(lua_State *L) {
  const SbDescriptor *helper = sb_check_descriptor(L, 1);
  struct ucred peer = {.pid = helper->pid};
  if (!peer.pid) getsockopt(helper->fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer});
  return helper->fd >= 0 && peer.pid > 1 && peer.pid != getpid() ? peer.pid : 0;
}

static pid_t next_member(DIR *all, pid_t helper) {
  for (const struct dirent *entry; helper && all && (entry = readdir(all));) {
    pid_t pid = (pid_t)strtol(entry->d_name, NULL, 10);
    if (pid > 1 && (pid == helper || getsid(pid) == helper)) return pid;
  }
  if (all) closedir(all);
  return 0;
}

static int process_thaw(lua_State *L) { /* (helper) */
  pid_t helper = check_helper(L);
  if (helper && kill(-helper, SIGCONT) != 0) kill(helper, SIGCONT);
  return 0;
}

static int process_cpu_time(lua_State *L) { /* (helper) -> nanoseconds | nothing */
  pid_t helper = check_helper(L);
  DIR *all = opendir("/proc");
  if (!all) return 0;
  lua_Integer total = 0;
  for (pid_t pid; (pid = next_member(all, helper));) {
    clockid_t clock;
    struct timespec used;
    if (clock_getcpuclockid(pid, &clock) == 0 && clock_gettime(clock, &used) == 0)
      total += (lua_Integer)used.tv_sec * 1000000000 + used.tv_nsec;
  }
  lua_pushinteger(L, total);
  return 1;
}

static int process_kill(lua_State *L) { /* (helper) */
  pid_t helper = check_helper(L);
  if (helper) kill(-helper, SIGKILL); /* in one step, so that none of these can fork meanwhile */
  DIR *all = opendir("/proc");
  for (pid_t pid; (pid = next_member(all, helper));)
    kill(pid, SIGKILL);
  return 0;
}

/* (pidfd, deadline), for a state that is closing */
static int process_abandon(lua_State *L) {
  SbDescriptor *process = sb_check_descriptor(L, 1);
  int timeout = sb_poll_timeout(luaL_checknumber(L, 2));
  if (process->fd >= 0) poll(&(struct pollfd){process->fd, POLLIN, 0}, 1, timeout);
  sb_descriptor_close(process);
  return 0;
}

#include "seccomp_program.inc"

static int seccomp_program(lua_State *L) { /* (is_supervised) -> bytes */
  if (lua_toboolean(L, 1))
    lua_pushlstring(L, (const char *)supervised, sizeof supervised);
  else
    lua_pushlstring(L, (const char *)strict, sizeof strict);
  return 1;
}

void sb_process_register(lua_State *L) {
  static const luaL_Reg functions[] = {{"spawn", process_spawn},
                                       {"reap", process_reap},
                                       {"thaw", process_thaw},
                                       {"cpu_time", process_cpu_time},
                                       {"kill", process_kill},
                                       {"environment", process_environment},
                                       {"abandon", process_abandon},
                                       {"seccomp_program", seccomp_program},
                                       {NULL, NULL}};
  luaL_setfuncs(L, functions, 0);
}
