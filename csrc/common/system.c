#include "common/system.h"

#include <errno.h>
#include <limits.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

void sb_close(int *fd) {
  int saved = errno;
  if (*fd >= 0) close(*fd);
  *fd = -1;
  errno = saved;
}

void sb_close_from(int lowest) {
  if (syscall(SYS_close_range, lowest, ~0U, 0) == 0) return;
  for (long fd = lowest, end = sysconf(_SC_OPEN_MAX); fd < end; fd++) /* before Linux 5.9 */
    close((int)fd);
}

bool sb_write_all(int fd, const void *bytes, size_t size) {
  for (size_t done = 0; done < size;) {
    ssize_t written = write(fd, (const char *)bytes + done, size - done);
    if (written < 0 && errno != EINTR) return false;
    if (written > 0) done += (size_t)written;
  }
  return true;
}

double sb_now(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

int sb_poll_timeout(double deadline) {
  double milliseconds = (deadline - sb_now()) * 1000;
  if (milliseconds <= 0) return 0;
  return milliseconds < INT_MAX - 1 ? (int)milliseconds + 1 : INT_MAX;
}

const char *sb_errno_code(int error) {
  switch (error) {
  case ENOENT:
    return "file_not_found";
  case EISDIR:
    return "is_directory";
  case ENOTDIR:
    return "not_a_directory";
  case EACCES:
  case EPERM:
  case EROFS:
  case EBUSY: /* a mount point, as every protected path is */
    return "permission_denied";
  case ELOOP:
  case ENAMETOOLONG:
    return "invalid_path";
  case ENOSPC:
  case EDQUOT:
    return "no_space";
  case EFBIG:
  case E2BIG:
    return "too_large";
  default:
    return "io_error";
  }
}
