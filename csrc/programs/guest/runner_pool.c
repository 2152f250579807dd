/* The guest's side of runners. One is kept between commands, which saves starting a process. */
#include <errno.h>
#include <fcntl.h>
#include <math.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/control.h"
#include "common/process_tree.h"
#include "common/system.h"
#include "programs/guest/limits.h"
#include "programs/guest/runner.h"

static const SbStreams NO_STREAMS = {-1, -1, -1};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static SbRunner idle = {.socket = -1};
static SbStreams spares = {-1, -1, -1}; /* set if `idle` was told to start a spare */
/* An era begins when the guest has no child. Of the runners that it has since given a command, */
static long era, unreturned; /* so many have not come back with nothing left running. */

static void close_streams(SbStreams *streams) {
  sb_close(&streams->null);
  sb_close(&streams->reader);
  sb_close(&streams->writer);
}

/* Ends the idle runner, and with it any spare, by the time this returns. Needs the lock. */
static void dismiss_idle(void) {
  shutdown(idle.socket, SHUT_WR);
  if (poll(&(struct pollfd){idle.socket, POLLIN, 0}, 1, SB_RUNNER_PATIENCE * 1000) == 1)
    waitpid(idle.pid, NULL, 0);
  else
    sb_runner_abort(&idle, INFINITY);
  sb_close(&idle.socket);
  close_streams(&spares);
}

static bool spawn(SbRunner *runner) {
  int ends[2];
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0) return false;
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  /* A runner is open to its user until its main runs, so it inherits no way to the host. */
  for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
    posix_spawn_file_actions_adddup2(&actions, ends[1], fd);
  char *arguments[] = {"sandbox-guest", SB_RUNNER_FLAG, NULL};
  int error = posix_spawn(&runner->pid, "/proc/self/exe", &actions, NULL, arguments, environ);
  posix_spawn_file_actions_destroy(&actions);
  sb_close(&ends[1]);
  if (error) sb_close(&ends[0]);
  runner->socket = ends[0];
  if (!error) sb_limits_send_entrances(runner->socket);
  errno = error;
  return !error;
}

/* Under Landlock, ASan cannot find this stack, and warns at the first call that does not return.
   That must be this one, while descriptor 2 is not yet the socket. */
__attribute__((noinline)) static _Noreturn void become_runner(int socket) {
  for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
    dup2(socket, fd);
  sb_close_from(STDERR_FILENO + 1);
  sb_runner_main();
}

void sb_runner_fork_first(void) {
  int ends[2];
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0) return;
  if ((idle.pid = fork()) == 0) become_runner(ends[1]);
  sb_close(&ends[1]);
  if (idle.pid < 0) sb_close(&ends[0]);
  idle.socket = ends[0];
  if (idle.pid > 0) sb_limits_send_entrances(idle.socket);
}

static bool send_command(SbRunner *runner, SbCommandHeader header, const char *strings,
                         const int *fds) {
  struct iovec parts[] = {{&header, sizeof header}, {(void *)strings, header.size}};
  size_t count = fds[SB_COMMAND_SCRIPT] < 0 ? SB_COMMAND_SCRIPT : SB_COMMAND_FDS;
  int errors = fds[fds[SB_COMMAND_ERRORS] < 0 ? SB_COMMAND_OUTPUT : SB_COMMAND_ERRORS];
  int passed[] = {fds[SB_COMMAND_INPUT], fds[SB_COMMAND_OUTPUT], errors, fds[SB_COMMAND_SCRIPT]};
  ssize_t sent = sb_send_fds(runner->socket, parts, SB_COUNT(parts), passed, count);
  if (sent == (ssize_t)(sizeof header + header.size)) return true;
  sb_close(&runner->socket);
  return false;
}

/* A job has a runner of its own, and must not meet the spare of the idle one. */
static bool take(SbRunner *runner, bool is_job) {
  pthread_mutex_lock(&lock);
  if (is_job && spares.reader >= 0) dismiss_idle();
  close_streams(&spares);
  if (!is_job) *runner = idle, idle.socket = -1;
  bool has_one = runner->socket >= 0 || spawn(runner);
  runner->era = era;
  unreturned++;
  pthread_mutex_unlock(&lock);
  return has_one;
}

bool sb_runner_start(SbRunner *runner, SbCommandHeader header, const char *strings,
                     const int *fds) {
  if (runner->socket < 0 && !take(runner, header.background)) return false;
  if (send_command(runner, header, strings, fds)) return true;
  return take(runner, true) && send_command(runner, header, strings, fds); /* it had died */
}

static void count(pid_t pid, void *total) { *(int *)total += pid > 0; }

/* Needs the lock. What commands leave comes to the guest. A list of children can miss one that is
   forking, so it only tells when to ask the kernel, which is exact once there are none at all. */
static bool is_alone(void) {
  int children = 0;
  if (unreturned == 0) return true;
  if (!sb_visit_processes(getpid(), false, count, &children) || children > 1) return false;
  dismiss_idle();
  if (waitid(P_ALL, 0, &(siginfo_t){0}, WEXITED | WNOHANG | WNOWAIT | __WALL) == 0) return false;
  era++;
  unreturned = 0;
  return spawn(&idle);
}

void sb_runner_order_spare(SbCommandHeader header, const char *strings) {
  int ends[2];
  header.is_spare = true;
  pthread_mutex_lock(&lock);
  if (idle.socket >= 0 && spares.reader < 0 && is_alone() && pipe2(ends, O_CLOEXEC) == 0) {
    spares = (SbStreams){open("/dev/null", O_RDONLY | O_CLOEXEC), ends[0], ends[1]};
    if (spares.null < 0 || fcntl(spares.reader, F_SETFL, O_NONBLOCK) != 0 ||
        !send_command(&idle, header, strings, (int[]){spares.null, spares.writer, -1, -1}))
      close_streams(&spares);
  }
  pthread_mutex_unlock(&lock);
}

bool sb_runner_take_spare(SbRunner *runner, SbStreams *streams) {
  pthread_mutex_lock(&lock);
  *streams = spares;
  spares = NO_STREAMS;
  if (streams->reader >= 0) {
    *runner = (SbRunner){idle.socket, idle.pid, era};
    idle.socket = -1;
    unreturned++;
  }
  pthread_mutex_unlock(&lock);
  return streams->reader >= 0;
}

SbReport sb_runner_abort(const SbRunner *runner, double deadline) {
  sb_signal_descendants(runner->pid, SIGKILL);
  kill(runner->pid, SIGKILL);
  return (SbReport){.ending = sb_now() < deadline ? SB_CANCELLED : SB_TIMED_OUT};
}

void sb_runner_recycle(SbRunner *runner) {
  pthread_mutex_lock(&lock);
  if (runner->era == era) unreturned--;
  if (idle.socket < 0) idle = *runner, runner->socket = -1;
  pthread_mutex_unlock(&lock);
  sb_close(&runner->socket);
}
