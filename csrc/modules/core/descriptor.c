#include "modules/core/descriptor.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/eventfd.h>
#include <sys/file.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "common/control.h"
#include "common/kernel.h"
#include "common/system.h"
#include "common/thread.h"
#include "modules/core/core.h"

#define DESCRIPTOR_TYPE "sandbox.descriptor"

SbDescriptor *sb_new_descriptor(lua_State *L) {
  SbDescriptor *descriptor = sb_new_object(L, DESCRIPTOR_TYPE, sizeof *descriptor);
  descriptor->fd = -1;
  return descriptor;
}

SbDescriptor *sb_check_descriptor(lua_State *L, int index) {
  SbDescriptor *descriptor = luaL_checkudata(L, index, DESCRIPTOR_TYPE);
  /* Forgotten, not closed: a child that has closed everything may be using the number again. */
  if (sb_is_inherited(L, index)) *descriptor = (SbDescriptor){.fd = -1};
  return descriptor;
}

int sb_check_fd(lua_State *L, int index) { return sb_check_descriptor(L, index)->fd; }

void sb_descriptor_close(SbDescriptor *descriptor) {
  sb_watch_close(&descriptor->watch);
  if (descriptor->release && descriptor->fd >= 0) {
    descriptor->release(descriptor->fd);
    descriptor->fd = -1;
  }
  sb_close(&descriptor->fd);
}

static int descriptor_close(lua_State *L) {
  sb_descriptor_close(sb_check_descriptor(L, 1));
  return 0;
}

static int descriptor_fileno(lua_State *L) {
  lua_pushinteger(L, sb_check_fd(L, 1));
  return 1;
}

static int descriptor_watch(lua_State *L) { /* (loop, events) -> true | nil, err */
  SbDescriptor *descriptor = sb_check_descriptor(L, 1);
  SbLoop *loop = sb_check_loop(L, 2);
  int events = (int)luaL_checkinteger(L, 3) & 3;
  int error =
      descriptor->fd < 0 ? EBADF : sb_watch_set(loop, &descriptor->watch, descriptor->fd, events);
  if (error) return sb_fail_errno(L, error, "watch", "a descriptor");
  lua_pushboolean(L, true);
  return 1;
}

static int descriptor_read(lua_State *L) { /* () -> bytes | "" if none yet | nil at the end */
  char bytes[4096];
  ssize_t size = read(sb_check_fd(L, 1), bytes, sizeof bytes);
  if (size == 0 || (size < 0 && errno != EAGAIN && errno != EINTR)) return 0;
  sb_push_bulk(L, bytes, size < 0 ? 0 : (size_t)size);
  return 1;
}

static int descriptor_send(lua_State *L) { /* (a few bytes, descriptors...) -> whether they went */
  size_t size;
  const char *bytes = luaL_checklstring(L, 2, &size);
  int fds[SB_MAX_PASSED], count = lua_gettop(L) - 2;
  luaL_argcheck(L, count <= SB_MAX_PASSED, 3, "too many descriptors");
  for (int i = 0; i < count; i++)
    fds[i] = sb_check_fd(L, i + 3);
  struct iovec part = {(void *)bytes, size};
  lua_pushboolean(L, sb_send_fds(sb_check_fd(L, 1), &part, 1, fds, (size_t)count) == (ssize_t)size);
  return 1;
}

static int descriptor_receive(lua_State *L) { /* (size) -> a few bytes, descriptors... | nothing */
  char bytes[64];
  int socket = sb_check_fd(L, 1), fds[SB_MAX_PASSED], count = 0;
  size_t size = sb_min((size_t)luaL_checkinteger(L, 2), sizeof bytes);
  lua_settop(L, 2);
  SbDescriptor *owners[SB_MAX_PASSED];
  for (int i = 0; i < SB_MAX_PASSED; i++)
    owners[i] = sb_new_descriptor(L);
  ssize_t received = sb_receive_fds(socket, bytes, size, fds, SB_MAX_PASSED);
  for (; count < SB_MAX_PASSED && fds[count] >= 0; count++)
    owners[count]->fd = fds[count];
  if (received <= 0) return 0;
  lua_pushlstring(L, bytes, (size_t)received);
  lua_replace(L, 2);
  lua_settop(L, 2 + count);
  return 1 + count;
}

static int descriptor_is_drained(lua_State *L) { /* () -> whether nothing waits to be read */
  int size;
  lua_pushboolean(L, ioctl(sb_check_fd(L, 1), FIONREAD, &size) == 0 && size == 0);
  return 1;
}

static int descriptor_write_at(lua_State *L) { /* (offset, a few bytes) -> whether they went */
  size_t size;
  const char *bytes = luaL_checklstring(L, 3, &size);
  off_t offset = luaL_checkinteger(L, 2);
  lua_pushboolean(L, pwrite(sb_check_fd(L, 1), bytes, size, offset) == (ssize_t)size);
  return 1;
}

static void *close_number(void *fd) { return close((int)(intptr_t)fd), NULL; }

static int descriptor_close_apart(lua_State *L) { /* on a thread, if one can be had */
  SbDescriptor *descriptor = sb_check_descriptor(L, 1);
  void *fd = (void *)(intptr_t)descriptor->fd; // NOLINT(performance-no-int-to-ptr)
  if (descriptor->fd >= 0 && sb_start_thread(close_number, fd) == 0) descriptor->fd = -1;
  return descriptor_close(L);
}

static int descriptor_shutdown(lua_State *L) {
  shutdown(sb_check_fd(L, 1), SHUT_WR);
  return 0;
}

static int descriptor_ring(lua_State *L) { /* of a bell */
  eventfd_write(sb_check_fd(L, 1), 1);
  return 0;
}

static int open_socketpair(lua_State *L) { /* () -> ours, theirs | nil, err */
  SbDescriptor *ours = sb_new_descriptor(L), *theirs = sb_new_descriptor(L);
  int fds[2];
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, fds) != 0)
    return sb_fail_errno(L, errno, "create", "a socket");
  ours->fd = fds[0];
  theirs->fd = fds[1];
  fcntl(ours->fd, F_SETFL, O_NONBLOCK);
  return 2;
}

static int open_bell(lua_State *L) {
  SbDescriptor *bell = sb_new_descriptor(L);
  bell->fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
  return bell->fd < 0 ? sb_fail_errno(L, errno, "create", "an eventfd") : 1;
}

static int open_memory(lua_State *L) { /* (content) */
  size_t size;
  const char *content = luaL_checklstring(L, 1, &size);
  SbDescriptor *file = sb_new_descriptor(L);
  file->fd = memfd_create("sandbox", MFD_CLOEXEC);
  if (file->fd < 0 || !sb_write_all(file->fd, content, size) || lseek(file->fd, 0, SEEK_SET) != 0)
    return sb_fail_errno(L, errno, "create", "a file in memory");
  return 1;
}

static int open_place(lua_State *L) { /* (path without symlinks) */
  const char *path = sb_check_text(L, 1);
  SbDescriptor *place = sb_new_descriptor(L);
  place->fd = sb_open_resolved(AT_FDCWD, path, O_PATH, RESOLVE_NO_SYMLINKS);
  return place->fd < 0 ? sb_fail_errno(L, errno, "open", path) : 1;
}

static int open_connection(lua_State *L) { /* (directory, name of a socket in it) */
  const char *path = sb_check_text(L, 1), *name = sb_check_text(L, 2);
  SbDescriptor *connection = sb_new_descriptor(L);
  /* By way of a descriptor, because an address holds only 107 bytes. */
  int directory = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);
  struct sockaddr_un address = {.sun_family = AF_UNIX};
  snprintf(address.sun_path, sizeof address.sun_path, "/proc/self/fd/%d/%s", directory, name);
  if (directory >= 0)
    connection->fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
  if (connection->fd >= 0 && connect(connection->fd, (void *)&address, sizeof address) != 0)
    sb_close(&connection->fd);
  sb_close(&directory);
  return connection->fd < 0 ? sb_fail_errno(L, errno, "connect to", path) : 1;
}

static int open_lock(lua_State *L) { /* (path, shared) -> lock | false if it is taken | nil, err */
  const char *path = sb_check_text(L, 1);
  int kind = lua_toboolean(L, 2) ? LOCK_SH : LOCK_EX;
  SbDescriptor *lock = sb_new_descriptor(L);
  lock->fd = open(path, O_RDONLY | O_CLOEXEC | (kind == LOCK_EX ? O_CREAT : 0), 0600);
  struct stat held, present;
  if (lock->fd < 0) return sb_fail_errno(L, errno, "lock", path);
  /* The lock is worthless if its file was moved away between the open and the flock. */
  bool locked = flock(lock->fd, kind | LOCK_NB) == 0;
  if (locked && fstat(lock->fd, &held) == 0 && stat(path, &present) == 0 &&
      held.st_ino == present.st_ino)
    return 1;
  sb_close(&lock->fd);
  if (!locked && errno != EWOULDBLOCK) return sb_fail_errno(L, errno, "lock", path);
  lua_pushboolean(L, false);
  return 1;
}

static int open_duplicate(lua_State *L) { /* (fd) -> descriptor | nil, err */
  int fd = (int)luaL_checkinteger(L, 1);
  SbDescriptor *copy = sb_new_descriptor(L);
  copy->fd = fcntl(fd, F_DUPFD_CLOEXEC, 3);
  return copy->fd < 0 ? sb_fail_errno(L, errno, "duplicate", "a descriptor") : 1;
}

void sb_descriptor_register(lua_State *L) {
  static const luaL_Reg methods[] = {{"fileno", descriptor_fileno},
                                     {"watch", descriptor_watch},
                                     {"read", descriptor_read},
                                     {"send", descriptor_send},
                                     {"receive", descriptor_receive},
                                     {"is_drained", descriptor_is_drained},
                                     {"write_at", descriptor_write_at},
                                     {"close_apart", descriptor_close_apart},
                                     {"shutdown", descriptor_shutdown},
                                     {"ring", descriptor_ring},
                                     {NULL, NULL}};
  static const luaL_Reg functions[] = {{"socketpair", open_socketpair}, {"bell", open_bell},
                                       {"memory_file", open_memory},    {"open_place", open_place},
                                       {"connect", open_connection},    {"try_lock", open_lock},
                                       {"duplicate", open_duplicate},   {NULL, NULL}};
  sb_define_type(L, DESCRIPTOR_TYPE, methods, descriptor_close);
  luaL_setfuncs(L, functions, 0);
}
