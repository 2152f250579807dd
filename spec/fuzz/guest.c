/* The guest's end of the wire: a real session, and the operations that start no command and dial
   nothing. The input is a frame size, the size of one request, that request, and then bare bytes.
 */
#include <poll.h>
#include <sys/socket.h>

#include "programs/guest/launch.h"
#include "programs/guest/operations.h"
#include "programs/guest/resolve.h"
#include "programs/guest/session.h"
#include "tree.h"

enum { REQUEST = 1 };

static atomic_bool changed = true;

static void take_launch(SbRequest *request) { sb_launch_take(request); }

static void operate(SbRequest *request) {
  static const struct {
    void (*run)(SbRequest *request);
    bool changes;
  } operations[] = {{sb_op_stat, false},      {sb_op_ls, false},        {sb_op_read, false},
                    {sb_op_read_page, false}, {sb_op_search, false},    {sb_op_write, true},
                    {sb_op_edit, true},       {sb_op_delete, true},     {take_launch, false},
                    {sb_op_job_list, false},  {sb_op_job_read, false},  {sb_op_job_write, false},
                    {sb_op_job_wait, false},  {sb_op_job_resize, false}};
  size_t index = (uint8_t)*sb_request_string(request, NULL) % SB_COUNT(operations);
  if (operations[index].changes) changed = true;
  operations[index].run(request);
}

static void plant(void) {
  fuzz_empty_root();
  assert(chdir(FUZZ_ROOT) == 0 && mkdir("d", 0755) == 0 && mkfifo("d/p", 0644) == 0);
  fuzz_write_text("f", "one\r\ntwo é\n\nthree and a longer line");
  fuzz_write_text("d/g", "two\n");
  for (char name[] = "d/A"; name[2] <= 'T'; name[2]++) /* enough for a search to start threads */
    assert(link("f", name) == 0);
  assert(truncate("d/g", 200000) == 0);
  static const char *const links[][2] = {
      {"d", "l"}, {"../outside", "o"}, {FUZZ_TOP "/outside/file", "a"},
      {"c", "c"}, {"..", "d/u"},       {FUZZ_ROOT "/new/n", "n"}};
  for (size_t i = 0; i < SB_COUNT(links); i++)
    assert(symlink(links[i][0], links[i][1]) == 0);
}

static void put(SbBuffer *into, SbFrameType type, SbBytes payload) {
  char header[SB_FRAME_HEADER];
  sb_frame_header(header, &(SbFrame){.size = (uint32_t)payload.size, .id = REQUEST, .type = type});
  sb_buffer_append(into, header, sizeof header);
  sb_buffer_append(into, payload.bytes, payload.size);
}

static void ask(int guest, SbBytes request, size_t step) {
  SB_AUTO(sb_buffer_free) SbBuffer frames = {0};
  put(&frames, SB_START, fuzz_take(&request, step));
  while (request.size > 0)
    put(&frames, SB_DATA, fuzz_take(&request, step));
  put(&frames, SB_END, request);
  assert(sb_write_all(guest, frames.data, frames.end));
}

/* An outcome is an empty code and a result, or a code and a message. */
static void check_outcome(SbBytes outcome) {
  for (int field = 0; field < 2; field++) {
    assert(outcome.size >= 4);
    size_t size = sb_get_u32(fuzz_take(&outcome, 4).bytes);
    if (size == 0 && field == 0) return;
    assert(fuzz_take(&outcome, size).size == size);
  }
  assert(outcome.size == 0);
}

/* Reads up to an END (true), or to the end of the session. */
static bool hear(int output, SbBuffer *received, SbBytes *outcome) {
  for (SbFrame frame;;) {
    SbFrameStatus status = sb_frame_take(received, &frame);
    assert(status != SB_FRAME_OVERSIZED);
    /* A read fails only when libFuzzer's alarm interrupts it. */
    if (status == SB_FRAME_PARTIAL && sb_frame_fill(received, output) == 0) return false;
    if (status == SB_FRAME_PARTIAL || frame.type == SB_PING) continue;
    SbBytes payload = {frame.payload, frame.size};
    assert(frame.type != SB_DATA || (frame.size > 0 && !fuzz_holds(payload, FUZZ_SECRET)));
    if (frame.type != SB_END) continue;
    *outcome = payload;
    return true;
  }
}

int LLVMFuzzerInitialize(int *argc, char ***argv) {
  (void)argc, (void)argv;
  fuzz_make_top();
  fuzz_check_outside();
  assert(sb_confine(FUZZ_ROOT));
  return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  if (atomic_exchange(&changed, false)) plant();
  SbBytes input = fuzz_input(data, size);
  size_t step = fuzz_byte(&input) + 1U;
  SbBytes request = fuzz_take(&input, fuzz_byte(&input));
  int open_before = fuzz_open_fds(), in[2], out[2];
  assert(socketpair(AF_UNIX, SOCK_STREAM, 0, in) == 0 && pipe(out) == 0);
  assert(sb_session_start((SbSessionOptions){in[1], out[1], .operate = operate}));

  SB_AUTO(sb_buffer_free) SbBuffer received = {0};
  ask(in[0], request, step);
  SbBytes outcome;
  assert(hear(out[0], &received, &outcome));
  check_outcome(outcome);
  send(in[0], input.bytes, input.size, MSG_NOSIGNAL);
  shutdown(in[0], SHUT_WR);
  while (hear(out[0], &received, &outcome))
    continue; /* a request that the hang-up overtakes has no outcome */
  assert(sb_buffer_size(&received) == 0);

  close(in[0]);
  close(out[0]);
  /* The session's last thread may not have closed its input yet. */
  for (int waited = 0; fuzz_open_fds() > open_before; waited++, poll(NULL, 0, waited > 1))
    assert(waited < 30000);
  fuzz_check_outside();
  return 0;
}
