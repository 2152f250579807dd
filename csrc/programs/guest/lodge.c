#include "programs/guest/lodge.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "programs/guest/session.h"

enum { LISTENER = 3, BUSY_PAUSE_MS = 50 };

static int open_socket(const char *name, bool listens) {
  struct sockaddr_un address = {.sun_family = AF_UNIX};
  snprintf(address.sun_path, sizeof address.sun_path, "%s", name);
  const struct sockaddr *place = (const struct sockaddr *)&address;
  int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
  if (fd < 0) return -1;
  bool done = listens ? bind(fd, place, sizeof address) == 0 && listen(fd, SOMAXCONN) == 0
                      : connect(fd, place, sizeof address) == 0;
  if (!done) sb_close(&fd);
  return fd;
}

int sb_lodge_dial(const char *name) { return open_socket(name, false); }

int sb_lodge_listen(const char *name) {
  unlink(name);
  return open_socket(name, true);
}

/* It keeps nothing of the service's command open, or the service would wait for its end. */
static _Noreturn void serve(int listener, void (*operate)(SbRequest *request)) {
  setsid();
  int null = open("/dev/null", O_RDWR);
  for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
    dup2(null, fd);
  dup2(listener, LISTENER);
  fcntl(LISTENER, F_SETFD, FD_CLOEXEC);
  sb_close_from(LISTENER + 1);
  for (int number = 1; number < NSIG; number++) /* commands would inherit what is ignored */
    signal(number, SIG_DFL);
  /* An image's first process often reaps nothing, so orphans come here, and the kernel does. */
  signal(SIGCHLD, SIG_IGN);
  prctl(PR_SET_CHILD_SUBREAPER, 1);
  for (;;) {
    int host = accept4(LISTENER, NULL, NULL, SOCK_CLOEXEC);
    if (host < 0)
      poll(NULL, 0, BUSY_PAUSE_MS);
    else if (!sb_session_start((SbSessionOptions){host, host, .operate = operate}))
      close(host);
  }
}

int sb_lodge_reach(const char *program, void (*operate)(SbRequest *request)) {
  char name[NAME_MAX];
  snprintf(name, sizeof name, "%s.socket", program);
  int guest = sb_lodge_dial(name);
  if (guest >= 0) return guest;

  SB_AUTO(sb_close) int lock = open("lock", O_RDWR | O_CREAT | O_CLOEXEC, 0600);
  if (lock < 0 || flock(lock, LOCK_EX) != 0) return -1;
  if ((guest = sb_lodge_dial(name)) >= 0) return guest;
  SB_AUTO(sb_close) int listener = sb_lodge_listen(name);
  pid_t child = listener < 0 ? -1 : fork();
  if (child == 0) serve(listener, operate);
  return child < 0 ? -1 : sb_lodge_dial(name);
}
