/* sandbox-keeper [-d] [-s] [-m SUBDIRECTORY]... DIRECTORY PROGRAM ARGUMENT...

   Makes DIRECTORY and runs PROGRAM, which inherits every descriptor. When the host exits, or ends
   the socket that is our standard error, it kills all below it and removes DIRECTORY.
     -d  make the host's device nodes read-only first
     -m  also make this directory inside DIRECTORY
     -s  remove DIRECTORY's neighbours whose keepers were killed */
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/process_tree.h"
#include "common/remove.h"
#include "common/system.h"
#include "keeper/devices.h"
#include "keeper/scratch.h"

enum { LIFELINE = STDERR_FILENO, MAX_SUBDIRECTORIES = 8 };

typedef struct {
  bool seal_devices, sweep;
  const char *subdirectories[MAX_SUBDIRECTORIES + 1];
  const char *directory;
  char **program;
} Options;

static bool parse(int argc, char **argv, Options *options) {
  size_t count = 0;
  for (int flag; (flag = getopt(argc, argv, "+dsm:")) != -1;) {
    if (flag == 'd')
      options->seal_devices = true;
    else if (flag == 's')
      options->sweep = true;
    else if (flag == 'm' && count < MAX_SUBDIRECTORIES)
      options->subdirectories[count++] = optarg;
    else
      return false;
  }
  options->directory = argv[optind];
  options->program = argv + optind + 1;
  return argc - optind >= 2;
}

static int complain(const char *action, const char *subject) {
  dprintf(LIFELINE, "cannot %s %s: %s\n", action, subject, strerror(errno));
  return 1;
}

static pid_t start(char **program) {
  pid_t pid;
  errno = posix_spawn(&pid, program[0], NULL, NULL, program, environ);
  return errno ? -1 : pid;
}

/* The host sees the guest's end only once no copy of the channel is left here. */
static void close_inherited(int first_own) {
  for (int fd = 0; fd < first_own; fd++)
    if (fd != LIFELINE) close(fd);
}

/* Returns when the host is done with the sandbox, or someone asks the keeper to end. */
static void keep(pid_t child, int host, int signals) {
  struct pollfd watched[] = {{LIFELINE, POLLIN, 0}, {host, POLLIN, 0}, {signals, POLLIN, 0}};
  struct signalfd_siginfo received;
  while (poll(watched, SB_COUNT(watched), -1) > 0 && !watched[0].revents && !watched[1].revents &&
         read(signals, &received, sizeof received) > 0 && received.ssi_signo == SIGCHLD) {
    for (pid_t reaped; (reaped = waitpid(-1, NULL, WNOHANG)) > 0;) {
      if (reaped != child) continue;
      child = 0;
      sb_kill_descendants();
    }
  }
  if (child > 0) kill(child, SIGKILL);
}

int main(int argc, char **argv) {
  Options options = {0};
  if (!parse(argc, argv, &options)) {
    dprintf(LIFELINE, "sandbox-keeper is started by the library, not by hand\n");
    return 2;
  }
  sigset_t handled;
  sigemptyset(&handled);
  const int numbers[] = {SIGCHLD, SIGTERM, SIGINT, SIGHUP, SIGPIPE};
  for (size_t i = 0; i < SB_COUNT(numbers); i++)
    sigaddset(&handled, numbers[i]);
  sigprocmask(SIG_BLOCK, &handled, NULL);
  prctl(PR_SET_CHILD_SUBREAPER, 1);

  /* The inherited descriptors leave no gap, so they end where the first of our own is. */
  int signals = signalfd(-1, &handled, SFD_CLOEXEC);
  /* The lifeline alone would not do: a process that the host forked may hold it open. */
  int host = (int)syscall(SYS_pidfd_open, getppid(), 0);
  if (signals < 0 || host < 0 || chdir("/") != 0) return complain("watch", "the host");
  if (options.seal_devices && !sb_seal_devices())
    return complain("create", "a mount namespace with a read-only /dev");

  int status = 0;
  pid_t child = -1;
  if (!sb_scratch_create(options.directory, options.subdirectories))
    status = complain("create", options.directory);
  else if ((child = start(options.program)) < 0)
    status = complain("start", options.program[0]);
  close_inherited(signals);
  if (options.sweep) sb_scratch_sweep(options.directory);
  if (child > 0) keep(child, host, signals);
  sb_kill_descendants();
  sb_remove_tree(AT_FDCWD, options.directory, true);
  return status;
}
