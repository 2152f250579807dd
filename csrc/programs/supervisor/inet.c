#include "programs/supervisor/inet.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/nsfs.h>
#include <net/if.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "common/system.h"
#include "common/thread.h"
#include "programs/supervisor/call.h"
#include "programs/supervisor/endpoint.h"
#include "programs/supervisor/reply.h"

#include <linux/ipv6.h> /* after libc's, whose types it would define again */

enum { MAX_SOCKETS = 4096, MAX_CONNECTING = 512, OWN_CONNECT_SECONDS = 10, LOOPBACK_INDEX = 1 };

/* What a handler gives besides an errno: not for this file; for the kernel; it sees to the answer.
 */
enum { OTHERS = -1, KERNELS = -2, ANSWERED = -3 };

/* Without a namespace, each internet socket is made here. A copy is held until it connects or
   listens, since a container may forbid taking one later. The oldest entry gives way to a new one.
 */
typedef struct {
  ino_t inode;
  int held, family;
  bool is_datagram, is_listening;
  SbEndpoint own, peer; /* as the sandbox knows them; with no port, as the kernel does */
} Socket;

typedef struct {
  SbNotice notice;
  int socket;
  ino_t inode;
  SbSocketAddress address;
  socklen_t size;
  SbEndpoint to;
} Request;

static SbInet mode;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* of `sockets` */
static Socket sockets[MAX_SOCKETS];
static size_t capacity = MAX_SOCKETS, added;
static atomic_int connecting;

/* The filter */

void sb_inet_rules(SbRules *rules, SbInet chosen) {
  mode = chosen;
  if (mode == SB_INET_NONE) return;
  struct rlimit files;
  if (getrlimit(RLIMIT_NOFILE, &files) == 0) {
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max});
    capacity = sb_min(MAX_SOCKETS, files.rlim_max / 2);
  }
  SB_ADD_RULES(rules, {SYS_connect, ASK, ALWAYS});
  if (mode != SB_INET_HOST) SB_ADD_RULES(rules, {SYS_getpeername, ASK, ALWAYS});
  if (mode == SB_INET_NAMESPACE) return;
  SB_ADD_RULES(rules, {SYS_bind, ASK, ALWAYS}, {SYS_listen, ASK, ALWAYS});
  if (mode == SB_INET_HOST) return;
  static const SbRule own_loopback[] = {
      {SYS_recvfrom, ALLOW, IS(4, 0)},
      {SYS_recvfrom, ASK, ALWAYS},
      {SYS_recvmsg, ASK, IS(2, 0)},
      /* Fast Open connects with no call of connect, and an IP option could choose another route. */
      {SYS_sendto, FAIL(EOPNOTSUPP), HAS_ALL(3, MSG_FASTOPEN)},
      {SYS_sendmsg, FAIL(EOPNOTSUPP), HAS_ALL(2, MSG_FASTOPEN)},
      {SYS_sendmmsg, FAIL(EOPNOTSUPP), HAS_ALL(3, MSG_FASTOPEN)},
      {SYS_setsockopt, FAIL(0), IS(1, IPPROTO_IP)},
      {SYS_setsockopt, FAIL(0), IS(1, IPPROTO_IPV6)},
      {SYS_setsockopt, FAIL(ENOPROTOOPT), IS(2, TCP_FASTOPEN_CONNECT)},
  };
  sb_rules_add(rules, own_loopback, SB_COUNT(own_loopback));
}

/* With AI_ADDRCONFIG, glibc looks nothing up in a family that has only 127.0.0.1 or ::1. */
static void add_addresses(int four) {
  struct ifreq alias = {.ifr_name = "lo:0"};
  struct sockaddr_in second = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK + 1)}};
  memcpy(&alias.ifr_addr, &second, sizeof second);
  ioctl(four, SIOCSIFADDR, &alias);
  struct in6_ifreq local = {{.s6_addr = {0xfe, 0x80, [15] = 1}}, 128, LOOPBACK_INDEX};
  SB_AUTO(sb_close) int six = socket(AF_INET6, SOCK_DGRAM | SOCK_CLOEXEC, 0);
  ioctl(six, SIOCSIFADDR, &local);
}

/* The network namespace may belong to a user namespace above the guest's, and only there can port
   53 be bound. If this fails, programs still have the proxy's variables. */
static int enter_network(int root) {
  SB_AUTO(sb_close) int network = openat(root, "proc/1/ns/net", O_RDONLY | O_CLOEXEC);
  SB_AUTO(sb_close) int owner = ioctl(network, NS_GET_USERNS);
  if (owner < 0 || setns(owner, CLONE_NEWUSER) != 0 || setns(network, CLONE_NEWNET) != 0) {
    mode = SB_INET_NONE;
    return -1;
  }
  SbSocketAddress address;
  SbEndpoint server = sb_localhost(SB_DNS_PORT);
  socklen_t size = sb_endpoint_format(&server, AF_INET, &address);
  int lookups = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
  add_addresses(lookups);
  if (lookups >= 0 && bind(lookups, &address.any, size) != 0) sb_close(&lookups);
  return lookups;
}

bool sb_inet_enter(int root, int guest) {
  bool has_network = mode == SB_INET_NAMESPACE;
  int lookups = has_network ? enter_network(root) : -1;
  /* EINVAL says that the network's user namespace was the guest's. */
  bool entered = setns(guest, CLONE_NEWUSER) == 0 || (has_network && errno == EINVAL);
  if (lookups >= 0) sb_resolver_serve(lookups); /* last, since its thread would prevent setns */
  return entered;
}

/* The caller */

static void answer(const Request *request, int error) {
  sb_reply(&request->notice, error == KERNELS ? SB_CONTINUE : -error);
}

/* Gives the caller a copy, as the descriptor `number` unless that is -1. */
static int install(const Request *request, int socket, int number, bool closes_on_exec) {
  struct seccomp_notif_addfd addition = {
      request->notice.call.id, number < 0 ? 0 : SECCOMP_ADDFD_FLAG_SETFD, (uint32_t)socket,
      number < 0 ? 0 : (uint32_t)number, closes_on_exec ? O_CLOEXEC : 0};
  return ioctl(request->notice.listener, SECCOMP_IOCTL_NOTIF_ADDFD, &addition);
}

static bool read_address(Request *request) {
  const __u64 *arguments = request->notice.call.data.args;
  request->size = (socklen_t)arguments[2];
  return request->size <= sizeof request->address &&
         sb_caller_read(&request->notice, arguments[1], &request->address, request->size) == 0;
}

/* Stores an address, and its size, where the caller has made room for them. */
static int tell_address(const Request *request, const SbEndpoint *endpoint, int family,
                        uint64_t address_at, uint64_t size_at) {
  SbSocketAddress address;
  socklen_t room, size = sb_endpoint_format(endpoint, family, &address);
  bool told = sb_caller_read(&request->notice, size_at, &room, sizeof room) == 0 &&
              sb_caller_write(&request->notice, address_at, &address, sb_min(size, room)) == 0 &&
              sb_caller_write(&request->notice, size_at, &size, sizeof size) == 0;
  return told ? 0 : EFAULT;
}

/* A copy of the call's descriptor if that is an internet socket, or -1. */
static int take_socket(const Request *request) {
  long process = sb_process_status((pid_t)request->notice.call.pid, "\nTgid:", 10);
  SB_AUTO(sb_close) int handle = (int)syscall(SYS_pidfd_open, process, 0);
  int socket = (int)syscall(SYS_pidfd_getfd, handle, (int)request->notice.call.data.args[0], 0);
  int family = sb_socket_option(socket, SO_DOMAIN);
  if ((family != AF_INET && family != AF_INET6) || !sb_is_waiting(&request->notice))
    sb_close(&socket);
  return socket;
}

/* The table */

static Socket *find(ino_t inode) {
  for (size_t age = 1; inode && age <= sb_min(added, capacity); age++)
    if (sockets[(added - age) % capacity].inode == inode) return &sockets[(added - age) % capacity];
  return NULL;
}

static ino_t inode_at(const Request *request) {
  char path[48];
  struct stat status;
  snprintf(path, sizeof path, "/proc/%u/fd/%d", request->notice.call.pid,
           (int)request->notice.call.data.args[0]);
  return added && stat(path, &status) == 0 && S_ISSOCK(status.st_mode) ? status.st_ino : 0;
}

static Socket *add(int socket, int family) {
  struct stat status = {0};
  fstat(socket, &status);
  Socket *entry = &sockets[added % capacity];
  if (added++ >= capacity) sb_close(&entry->held);
  *entry = (Socket){.inode = status.st_ino, .held = -1, .family = family};
  if (family == AF_INET) entry->own.address.s6_addr16[5] = UINT16_MAX; /* 0.0.0.0 */
  return entry;
}

/* The calls */

/* Tied to the loopback device, it can reach and be reached from no other machine, whatever else
   goes wrong. */
static int new_stream(int family, int flags) {
  int made = socket(family, SOCK_STREAM | SOCK_CLOEXEC | flags, 0);
  if (made >= 0 && setsockopt(made, SOL_SOCKET, SO_BINDTODEVICE, "lo", sizeof "lo") != 0)
    sb_close(&made);
  if (made >= 0) setsockopt(made, IPPROTO_IPV6, IPV6_V6ONLY, &(int){0}, sizeof(int));
  return made;
}

/* A real UDP socket could send to any of the host's. This kind ignores the address that it is
   given, and whatever it sends goes to the name server. */
static int new_datagram(int flags) {
  int ends[2];
  if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | flags, 0, ends) != 0) return -1;
  if (!sb_resolver_serve(ends[1])) sb_close(&ends[0]);
  return ends[0];
}

static int on_socket(Request *request) {
  const __u64 *arguments = request->notice.call.data.args;
  int family = (int)arguments[0], protocol = (int)arguments[2];
  int flags = (int)arguments[1] & SOCK_NONBLOCK;
  int type = (int)arguments[1] & ~(SOCK_NONBLOCK | SOCK_CLOEXEC);
  bool is_datagram = type == SOCK_DGRAM;
  if (type != SOCK_STREAM && !is_datagram) return EPERM;
  if (protocol && protocol != (is_datagram ? IPPROTO_UDP : IPPROTO_TCP)) return EPROTONOSUPPORT;
  int made = mode == SB_INET_HOST ? socket(family, type | flags | SOCK_CLOEXEC, 0)
             : is_datagram        ? new_datagram(flags)
                                  : new_stream(family, flags);
  int number = made < 0 ? -1 : install(request, made, -1, arguments[1] & SOCK_CLOEXEC);
  if (number < 0) return sb_close(&made), errno;
  Socket *entry = add(made, family);
  entry->is_datagram = is_datagram && mode == SB_INET_SHARED;
  entry->held = made;
  if (entry->is_datagram) sb_close(&entry->held);
  sb_reply(&request->notice, number);
  return ANSWERED;
}

/* Takes the socket out of its entry. */
static int release(Socket *entry) {
  int socket = entry->held;
  entry->held = -1;
  return socket;
}

static int on_bind(Request *request, Socket *entry) {
  if (!read_address(request)) return EFAULT;
  if (mode == SB_INET_HOST) {
    if (entry->held < 0) entry->held = take_socket(request);
    if (entry->held < 0) return EINVAL;
    if (bind(entry->held, &request->address.any, request->size) != 0) return errno;
    return sb_close(&entry->held), 0; /* or its port would stay taken */
  }
  SbEndpoint wanted;
  if (!sb_endpoint_parse(&request->address, request->size, &wanted) || entry->own.port)
    return EINVAL;
  if (entry->is_datagram && wanted.port) return EOPNOTSUPP;
  int error = sb_loopback_reserve(&wanted, sb_socket_option(entry->held, SO_REUSEPORT) == 1);
  if (!error) entry->own = wanted;
  return error;
}

static int on_listen(Request *request, Socket *entry) {
  if (mode == SB_INET_HOST) return sb_close(&entry->held), KERNELS;
  if (entry->held < 0) return entry->is_listening ? 0 : EINVAL;
  int error = sb_loopback_listen(entry->held, &entry->own, (int)request->notice.call.data.args[1]);
  if (!error) sb_close(&entry->held);
  entry->is_listening = !error;
  return error;
}

static int on_name(Request *request, const Socket *entry, bool wants_peer) {
  const __u64 *arguments = request->notice.call.data.args;
  if (entry && (wants_peer ? entry->peer.port : entry->own.port || entry->is_datagram))
    return tell_address(request, wants_peer ? &entry->peer : &entry->own, entry->family,
                        arguments[1], arguments[2]);
  if (entry || wants_peer || !added) return KERNELS;
  SB_AUTO(sb_close) int accepted = take_socket(request);
  uint16_t real_port = sb_endpoint_of(accepted).port;
  SbEndpoint own = sb_localhost(real_port ? sb_loopback_alias(real_port) : 0);
  if (!own.port) return KERNELS;
  return tell_address(request, &own, sb_socket_option(accepted, SO_DOMAIN), arguments[1],
                      arguments[2]);
}

/* Resolvers check who has answered, and the kernel leaves that place as it is for this socket. */
static int on_receive(Request *request, const Socket *entry) {
  if (!entry || !entry->is_datagram) return KERNELS;
  const __u64 *arguments = request->notice.call.data.args;
  uint64_t address_at = arguments[4], size_at = arguments[5];
  if (request->notice.call.data.nr == SYS_recvmsg) {
    size_at = arguments[1] + offsetof(struct msghdr, msg_namelen);
    if (sb_caller_read(&request->notice, arguments[1], &address_at, sizeof address_at) != 0)
      return KERNELS;
  }
  SbEndpoint sender = entry->peer.port ? entry->peer : sb_localhost(SB_DNS_PORT);
  if (address_at) tell_address(request, &sender, entry->family, address_at, size_at);
  return KERNELS;
}

/* To one of the sandbox's own servers. With `settles`, it never gives EINPROGRESS. */
static int connect_inside(const Request *request, bool settles) {
  SbEndpoint real = request->to;
  if (mode == SB_INET_SHARED) real = sb_own_host(sb_loopback_find(&request->to));
  int error = real.port ? sb_connect(request->socket, &real) : ECONNREFUSED;
  if (error != EINPROGRESS || !settles) return error;
  poll(&(struct pollfd){request->socket, POLLOUT, 0}, 1, OWN_CONNECT_SECONDS * 1000);
  error = sb_connect(request->socket, &real);
  return error == EALREADY ? EINPROGRESS : error;
}

static int connect_anywhere(const Request *request) {
  const SbEndpoint *to = &request->to;
  if (mode == SB_INET_HOST)
    return connect(request->socket, &request->address.any, request->size) == 0 ? 0 : errno;
  if (!sb_endpoint_is_local(to)) return sb_connect_outward(request->socket, to);
  if (mode == SB_INET_SHARED && to->port == SB_PROXY_PORT && sb_has_proxy())
    return sb_connect_outward(request->socket, NULL);
  bool may_leave = sb_proxy_has_loopback() && !sb_endpoint_is_wildcard(to);
  int error = connect_inside(request, may_leave);
  return error == ECONNREFUSED && may_leave ? sb_connect_outward(request->socket, to) : error;
}

static void *finish_connect(void *argument) {
  Request *request = argument;
  int error = connect_anywhere(request);
  bool is_under_way = !error || error == EINPROGRESS;
  pthread_mutex_lock(&lock);
  Socket *entry = find(request->inode);
  if (!entry && is_under_way && mode == SB_INET_NAMESPACE)
    entry = add(request->socket, request->address.any.sa_family);
  if (entry && is_under_way) entry->peer = request->to;
  if (entry && !is_under_way && mode != SB_INET_NAMESPACE && entry->held < 0)
    entry->held = request->socket; /* it may try again */
  else
    close(request->socket);
  pthread_mutex_unlock(&lock);
  answer(request, error);
  free(request);
  connecting--;
  return NULL;
}

/* For the guest, whose memory and descriptors cannot be read: see SB_OWN_SERVER. */
static int dial_own_server(Request *request) {
  const __u64 *arguments = request->notice.call.data.args;
  if (mode == SB_INET_NAMESPACE) return KERNELS;
  bool is_six = arguments[5] == AF_INET6;
  request->to = sb_localhost((uint16_t)arguments[4]);
  if (is_six) request->to.address = in6addr_loopback;
  SB_AUTO(sb_close) int made = new_stream(is_six ? AF_INET6 : AF_INET, SOCK_NONBLOCK);
  request->socket = made;
  int error = made < 0 ? errno : connect_inside(request, false);
  if (error && error != EINPROGRESS) return error;
  return install(request, made, (int)arguments[0], true) < 0 ? errno : error;
}

static int start_connecting(Request *request) {
  Request *copy = ++connecting <= MAX_CONNECTING ? malloc(sizeof *copy) : NULL;
  if (copy) *copy = *request;
  if (copy && sb_start_thread(finish_connect, copy) == 0) return ANSWERED;
  connecting--;
  free(copy);
  close(request->socket);
  return EAGAIN;
}

/* Here the kernel may be left any call, since the namespace leads nowhere. */
static int on_connect_in_namespace(Request *request) {
  if (!read_address(request) ||
      !sb_endpoint_parse(&request->address, request->size, &request->to) ||
      (sb_endpoint_is_local(&request->to) && !sb_proxy_has_loopback()))
    return KERNELS;
  request->inode = inode_at(request);
  request->socket = take_socket(request);
  if (sb_socket_option(request->socket, SO_TYPE) == SOCK_STREAM) return start_connecting(request);
  sb_close(&request->socket);
  return KERNELS;
}

static int on_connect(Request *request, Socket *entry) {
  if (!read_address(request)) return EFAULT;
  bool fits = sb_endpoint_parse(&request->address, request->size, &request->to) &&
              request->address.any.sa_family == entry->family;
  if (!fits && mode == SB_INET_SHARED) return EAFNOSUPPORT;
  if (entry->is_datagram && request->to.port != SB_DNS_PORT) return ENETUNREACH;
  if (entry->is_datagram) return entry->peer = request->to, 0;
  request->inode = entry->inode;
  request->socket = release(entry);
  if (request->socket < 0 && mode == SB_INET_HOST) request->socket = take_socket(request);
  if (request->socket < 0) return entry->peer.port ? EISCONN : EINVAL;
  return start_connecting(request);
}

static int dispatch(Request *request) {
  int number = request->notice.call.data.nr;
  if (number == SYS_socket) {
    int family = (int)request->notice.call.data.args[0];
    return family == AF_INET || family == AF_INET6 ? on_socket(request) : OTHERS;
  }
  if (number == SYS_connect && request->notice.call.data.args[3] == SB_OWN_SERVER)
    return dial_own_server(request);
  if (number == SYS_connect && mode == SB_INET_NAMESPACE) return on_connect_in_namespace(request);
  Socket *entry = find(inode_at(request));
  if (number == SYS_getpeername || number == SYS_getsockname)
    return on_name(request, entry, number == SYS_getpeername);
  if (number == SYS_recvfrom || number == SYS_recvmsg) return on_receive(request, entry);
  if (!entry) return OTHERS;
  if (number == SYS_connect) return on_connect(request, entry);
  return number == SYS_bind ? on_bind(request, entry) : on_listen(request, entry);
}

bool sb_inet_take(int listener, const struct seccomp_notif *call) {
  static const int numbers[] = {SYS_socket,      SYS_connect,     SYS_bind,     SYS_listen,
                                SYS_getsockname, SYS_getpeername, SYS_recvfrom, SYS_recvmsg};
  size_t i = 0;
  while (i < SB_COUNT(numbers) && numbers[i] != call->data.nr)
    i++;
  if (i == SB_COUNT(numbers) || mode == SB_INET_NONE) return false;
  Request request = {.notice = {.listener = listener, .call = *call}, .socket = -1};
  pthread_mutex_lock(&lock);
  int outcome = dispatch(&request);
  pthread_mutex_unlock(&lock);
  if (outcome != OTHERS && outcome != ANSWERED) answer(&request, outcome);
  return outcome != OTHERS;
}
