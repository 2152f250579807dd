/* sandbox-stage SCRIPT ARGUMENT

   Runs the operations of lua/sandbox/helpers/ on a workspace's history, a staged workspace or a
   mount. As a process of its own it never stalls the host, and it can finish an apply or an undo
   whose host has died. */
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/binding/script.h"
#include "common/control.h"
#include "programs/stage/staged.h"

/* The host's socket is standard output. */
static int receive(lua_State *L) { /* () -> the host's next bytes | nothing, once it has gone */
  char bytes[16384];
  ssize_t size = read(STDOUT_FILENO, bytes, sizeof bytes);
  if (size > 0) lua_pushlstring(L, bytes, (size_t)size);
  return size > 0;
}

static int is_alone(lua_State *L) { /* () -> whether the host has gone */
  lua_pushboolean(L, poll(&(struct pollfd){.fd = STDOUT_FILENO, .events = POLLRDHUP}, 1, 0) > 0);
  return 1;
}

static int lend(lua_State *L) { /* (a few bytes, descriptors...) -> whether they went to the host */
  size_t size;
  const char *bytes = luaL_checklstring(L, 1, &size);
  int fds[SB_MAX_PASSED], count = lua_gettop(L) - 1;
  luaL_argcheck(L, count <= SB_MAX_PASSED, 2, "too many descriptors");
  for (int i = 0; i < count; i++)
    fds[i] = (int)luaL_checkinteger(L, i + 2);
  struct iovec part = {(void *)bytes, size};
  lua_pushboolean(L, sb_send_fds(SB_CONTROL_FD, &part, 1, fds, (size_t)count) == (ssize_t)size);
  return 1;
}

static void prepare(lua_State *L) {
  sb_entries_register(L);
  sb_contents_register(L);
  sb_encodings_register(L);
  sb_pack_register(L);
  sb_watch_register(L);
  sb_view_register(L);
  static const luaL_Reg functions[] = {
      {"receive", receive}, {"is_alone", is_alone}, {"lend", lend}, {NULL, NULL}};
  luaL_setfuncs(L, functions, 0);
}

int main(int argc, char **argv) {
  if (argc != 3) {
    fputs("sandbox-stage is started by the library, not by hand\n", stderr);
    return 2;
  }
  signal(SIGPIPE, SIG_IGN);
  umask(0); /* every mode is given in full */
  return sb_run_script(&(SbScript){.root = "",
                                   .file = argv[1],
                                   .arguments = (const char *[]){argv[2], NULL},
                                   .module = "sandbox.stage",
                                   .prepare = prepare,
                                   .complaint = "",
                                   .closes = true});
}
