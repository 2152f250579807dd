/* The supervisor of a sandbox that has no namespaces, for the provider `landlock`.

   Its commands can by themselves only run the programs in view. Every other use of a path, a
   process or an address comes here, and is performed from a copy of its arguments. */
#ifndef SB_CONFINE_H
#define SB_CONFINE_H

#include "programs/supervisor/reply.h"
#include "programs/supervisor/view.h"

/* The guest, which is our child. 0 in a sandbox that has namespaces. */
extern pid_t sb_confined;

/* confine.c. `arguments` are the highest Landlock ABI to use, "host" or "own" for the network, and
   the guest's command line. Leaves descriptors 0 and 1 as a companion has them. Exits with a
   complaint if it cannot. */
void sb_confine(const char *directory, char **arguments);
/* Adds the rules for all but paths. */
void sb_confine_rules(SbRules *rules);
/* Takes the keeper's order to lay rules. False if the keeper wants us gone. */
bool sb_confine_obey(void);

/* Each of these gives an outcome. */

/* emulate.c: a call on paths. */
long sb_emulate(const SbNotice *notice, const SbCall *call);
/* Takes on the caller's umask, and gives ours. */
mode_t sb_borrow_umask(pid_t caller);
/* The directory in which a name can be made. Gives 0 or an errno. */
int sb_find_vacancy(const SbFound *found, SbFound *parent, const char **name);

/* redirect.c: a call that only its caller can make. */
long sb_redirect(const SbNotice *notice, const SbCall *call, const SbFound *found);
long sb_redirect_exec(const SbNotice *notice, const SbCall *call, SbFound *found);
/* Hands an exec back to the kernel, and kills its caller if that has loaded a hidden file. */
long sb_let_exec(const SbNotice *notice);
/* Whether this is such a call, made again with the host's path. */
bool sb_is_redirected(const SbNotice *notice, const SbCall *call);

/* unix.c, processes.c and segments.c: false if the call is not theirs. */
bool sb_take_socket_call(const SbNotice *notice, long *outcome);
bool sb_take_process_call(const SbNotice *notice, long *outcome);
bool sb_take_segment_call(const SbNotice *notice, long *outcome);
void sb_remove_segments(void);
/* Answers getsockname, if the socket is a Unix one that was bound here. */
bool sb_tell_socket_name(const SbNotice *notice);

typedef enum { SB_STRANGER, SB_COMMAND, SB_RUNNER, SB_GUEST } SbKin;
SbKin sb_kin(pid_t process);
pid_t sb_process_of(pid_t thread);
/* The number of its controlling terminal in /dev/pts, or -1. */
int sb_terminal_of(pid_t process);
bool sb_has_commands(void);

#endif
