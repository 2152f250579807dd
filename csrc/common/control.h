/* What the keeper of a named sandbox and its guest say to each other, on a SOCK_SEQPACKET socket.
   A message with a descriptor is a new host's channel. SB_ASK_IDLE asks how long the guest has been
   idle, and is answered with a double: seconds, 0 while any operation runs. */
#ifndef SB_CONTROL_H
#define SB_CONTROL_H

#include <linux/filter.h>
#include <stddef.h>
#include <sys/types.h>
#include <sys/uio.h>

#define SB_KEPT_FLAG "--kept"
/* Holds the number of the guest's socket to the proxy, if the sandbox has one. */
#define SB_PROXY_VARIABLE "SANDBOX_PROXY"
/* The same for the supervisor. It sends an SbFilter, and gets back the guest's root directory, a
   pidfd of the guest and, if the filter is not empty and could be installed, its listener. */
#define SB_SUPERVISOR_VARIABLE "SANDBOX_SUPERVISOR"
/* Set if the sandbox has no namespaces, so that the supervisor must see every call. */
#define SB_CONFINED_VARIABLE "SANDBOX_CONFINED"

enum { SB_MAX_FILTER = 1024 };
typedef struct {
  unsigned short length;
  struct sock_filter code[SB_MAX_FILTER];
} SbFilter;

/* Above the ports that the kernel picks. lua/sandbox/drivers/local/network/environment.lua has it
 * too. */
enum { SB_PROXY_PORT = 61080 };

/* The supervisor sends the proxy each connection with HOST:PORT, padded with NULs to this size. */
enum { SB_DESTINATION_SIZE = 272 };

/* As a fourth argument of connect, which the kernel ignores, with the port and the family after it:
   tells the supervisor that the guest wants one of the sandbox's own servers, and no other. */
enum { SB_OWN_SERVER = 0x5b0a5e7f };

enum { SB_CONTROL_FD = 3, SB_ASK_IDLE = '?', SB_MAX_PASSED = 4 };

/* sendmsg and recvmsg with up to SB_MAX_PASSED descriptors. Those that did not come are -1. */
ssize_t sb_send_fds(int socket, struct iovec *parts, size_t part_count, const int *fds,
                    size_t fd_count);
ssize_t sb_receive_fds(int socket, void *bytes, size_t size, int *fds, size_t fd_count);

#endif
