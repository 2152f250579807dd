/* sandbox-supervisor ROOT DIRECTORY [CALLS [ABI NETWORK GUEST...]]

   Does for a sandbox what its mounts refuse, where that is safe: it takes the sandbox's system
   calls through seccomp, and performs those that a script allows. The keeper starts it, on the
   host's side, and it runs ROOT/sandbox/helpers/supervisor/main.lua in the sandbox's DIRECTORY.
   With a GUEST, it starts that itself, and stands in for the namespaces: see confine.h. CALLS then
   comes later, with the view.

   Descriptor 0 ends when the keeper wants it gone. 1 leads to the guest: see common/control.h. */
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

#include "common/binding/script.h"
#include "common/system.h"
#include "programs/supervisor/confine.h"
#include "programs/supervisor/supervisor.h"

static void prepare(lua_State *L) {
  sb_listener_register(L);
  sb_files_register(L);
  sb_hosts_register(L);
  sb_changes_register(L);
  sb_witness_register(L);
}

/* The host may still be planning the view. It sends CALLS and the table's file on a socket, whose
   number the file then takes. If it sends nothing, it has refused the start itself. */
static char *await_view(void) {
  enum { VIEW = SB_CONTROL_FD + 1 };
  static char calls[8];
  SB_AUTO(sb_close) int table = -1;
  if (sb_receive_fds(VIEW, calls, sizeof calls - 1, &table, 1) <= 0 || dup2(table, VIEW) < 0)
    _exit(1);
  return calls;
}

int main(int argc, char **argv) {
  if (argc > 6) {
    argv[3] = await_view();
    sb_confine(argv[2], argv + 4);
  }
  if (argc < 3 || chdir(argv[2]) != 0) {
    fputs("sandbox-supervisor is started by the library, not by hand\n", stderr);
    return 2;
  }
  if (!sb_confined) sb_close_from(STDERR_FILENO + 1);
  signal(SIGPIPE, SIG_IGN);
  int status = sb_run_script(&(SbScript){.root = argv[1],
                                         .file = "/sandbox/helpers/supervisor/main.lua",
                                         .arguments = (const char *[]){argv[1], argv[3], NULL},
                                         .module = "sandbox.supervisor",
                                         .prepare = prepare,
                                         .complaint = "cannot run the supervisor: "});
  sb_remove_segments();
  _exit(status);
}
