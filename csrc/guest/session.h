/* A connection to one host, and the state that it shares with its requests. */
#ifndef SB_SESSION_H
#define SB_SESSION_H

#include <pthread.h>
#include <stdatomic.h>

#include "common/frame.h"
#include "guest/request.h"

typedef struct {
  int input, output;
  void (*operate)(SbRequest *request);
  pthread_mutex_t reading; /* held by the thread whose turn it is to read `input` */
  SbBuffer received;
  atomic_int idle_threads;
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
  size_t credit;
  atomic_bool cancelled, failed;

  /* The operation's own. */
  size_t unacknowledged;
  bool outlasts_cancel, finished;
  SbArgument *arguments;
  SbBuffer records, outcome;
};

/* Gives each request to `operate` until the host hangs up, and then ends the process. */
_Noreturn void sb_session_serve(int input, int output, void (*operate)(SbRequest *request));

void sb_session_send(SbSession *session, SbFrame frame);
/* The same, with the payload taken from a pipe. */
void sb_session_send_piped(SbSession *session, SbFrame frame, int pipe);

#endif
