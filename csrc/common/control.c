#include "common/control.h"

#include <assert.h>
#include <string.h>
#include <sys/socket.h>

typedef union {
  struct cmsghdr header;
  char bytes[CMSG_SPACE(SB_MAX_PASSED * sizeof(int))];
} Rights;

ssize_t sb_send_fds(int socket, struct iovec *parts, size_t part_count, const int *fds,
                    size_t fd_count) {
  assert(fd_count <= SB_MAX_PASSED);
  Rights rights = {.bytes = {0}};
  struct msghdr message = {.msg_iov = parts, .msg_iovlen = part_count};
  if (fd_count > 0) {
    rights.header.cmsg_len = CMSG_LEN(fd_count * sizeof *fds);
    rights.header.cmsg_level = SOL_SOCKET;
    rights.header.cmsg_type = SCM_RIGHTS;
    memcpy(CMSG_DATA(&rights.header), fds, fd_count * sizeof *fds);
    message.msg_control = &rights;
    message.msg_controllen = CMSG_SPACE(fd_count * sizeof *fds);
  }
  return sendmsg(socket, &message, MSG_NOSIGNAL);
}

ssize_t sb_receive_fds(int socket, void *bytes, size_t size, int *fds, size_t fd_count) {
  assert(fd_count <= SB_MAX_PASSED);
  Rights rights;
  struct msghdr message = {.msg_iov = &(struct iovec){bytes, size},
                           .msg_iovlen = 1,
                           .msg_control = &rights,
                           .msg_controllen = CMSG_LEN(fd_count * sizeof *fds)};
  ssize_t received = recvmsg(socket, &message, MSG_CMSG_CLOEXEC | MSG_WAITALL);
  for (size_t i = 0; i < fd_count; i++)
    fds[i] = -1;
  if (received >= 0 && CMSG_FIRSTHDR(&message))
    memcpy(fds, CMSG_DATA(&rights.header), rights.header.cmsg_len - CMSG_LEN(0));
  return received;
}
