#include "common/flush.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

enum { STIR_MILLISECONDS = 100, STIRS = 60 * 60 * 1000 / STIR_MILLISECONDS };

int sb_flush_file_system(int fd) {
  pid_t parent = getpid(), child = fork();
  if (child == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    for (int left = STIRS; left > 0 && getppid() == parent; left--)
      poll(NULL, 0, STIR_MILLISECONDS);
    _exit(0);
  }
  int result = syncfs(fd), error = errno;
  if (child > 0 && kill(child, SIGKILL) == 0) waitpid(child, NULL, 0);
  errno = error;
  return result;
}
