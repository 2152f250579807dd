/* A connection to one host, and the state that it shares with its requests. */
#ifndef SB_SESSION_H
#define SB_SESSION_H

#include <pthread.h>
#include <stdatomic.h>

#include "common/frame.h"
#include "common/thread.h"
#include "programs/guest/request.h"

typedef struct {
  int input, output;
  void (*operate)(SbRequest *request);
  bool is_only, is_socket;
  atomic_bool ended;
  pthread_mutex_t reading; /* held by the thread whose turn it is to read `input` */
  SbBuffer received;
  int passed; /* a descriptor that came with those bytes, or -1 */
  atomic_int threads, idle_threads;
  pthread_mutex_t writing;
  pthread_mutex_t lock; /* guards the list, and the fields that a request shares */
  SbRequest *requests;
} SbSession;

typedef struct SbArgument {
  struct SbArgument *next;
  char bytes[];
} SbArgument;

struct SbRequest {
  SbSession *session;
  uint32_t id;
  int bell;

  /* Shared with the reading thread. */
  SbRequest *next;
  SbBuffer input;
  bool input_ended;
  size_t credit, tail;
  uint32_t window;
  int lane;
  bool sends_by_lane;
  atomic_bool cancelled, failed;

  /* The operation's own. */
  size_t unacknowledged;
  size_t room; /* for the input after the arguments */
  bool outlasts_cancel, finished;
  SbArgument *arguments;
  SbBuffer records, outcome;
};

typedef struct {
  int input, output; /* the session closes them */
  void (*operate)(SbRequest *request);
  bool is_only; /* no other host can come, so the process ends when this one hangs up */
  void (*after_greeting)(void); /* if any: runs before the session has a thread */
} SbSessionOptions;

/* Serves a host on threads of its own, until it hangs up. False if there is no memory for it. */
bool sb_session_start(SbSessionOptions options);

void sb_session_send(SbSession *session, SbFrame frame);

#endif
