/* A sandbox's internet sockets. A connection to another host is led to the proxy, so a program
   needs no setting to obey the network rules. A sandbox with no network namespace also gets a
   loopback of its own. docs/architecture.md says how. */
#ifndef SB_INET_H
#define SB_INET_H

#include <linux/seccomp.h>
#include <stdbool.h>

#include "programs/supervisor/filter.h"

typedef enum {
  SB_INET_NONE,
  SB_INET_NAMESPACE, /* its own network namespace, and a proxy */
  SB_INET_SHARED,    /* the host's namespace, of which it may reach nothing */
  SB_INET_HOST,      /* the host's namespace, of which it may reach everything */
} SbInet;

/* Chooses the mode, and adds its rules. confine.c asks for socket and getsockname. */
void sb_inet_rules(SbRules *rules, SbInet mode);

/* Enters the user namespace of the guest with this root directory and pidfd, and for
   SB_INET_NAMESPACE its network namespace. */
bool sb_inet_enter(int root, int guest);

/* Whether the call is one of these, which is then answered, perhaps later. Without a namespace,
   any other connect or bind must not be handed back to the kernel: by then its descriptor could
   be an internet socket. */
bool sb_inet_take(int listener, const struct seccomp_notif *call);

#endif
