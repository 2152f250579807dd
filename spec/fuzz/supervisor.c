/* The supervisor's copying, locating and performing of system calls. The input is a row of calls,
   each a number, six argument bytes and two paths. This process stands for the caller. */
#include <sys/syscall.h>

#include "programs/supervisor/confine.h"
#include "tree.h"

static int root;

pid_t sb_confined; /* view.c is the target for a sandbox with no namespaces */
bool sb_view_locate(pid_t caller, const SbName *name, bool only_read_only, SbLocation *location) {
  (void)caller, (void)name, (void)only_read_only, (void)location;
  abort();
}

int LLVMFuzzerInitialize(int *argc, char ***argv) {
  (void)argc, (void)argv;
  fuzz_make_top();
  root = open(FUZZ_ROOT, O_PATH | O_CLOEXEC);
  assert(root >= 0 && chdir("/") == 0);
  return 0;
}

/* Every number that the filter compares with, so that each shape of call is reached. */
static int choose_number(uint8_t choice) {
  SbRules rules = {0};
  sb_call_rules(&rules, SB_READS);
  return rules.list[choice % rules.count].number;
}

static uint64_t choose_argument(uint8_t choice, char *const *paths) {
  static const int numbers[] = {
      AT_FDCWD, 0,    O_WRONLY | O_CREAT, O_RDWR | O_TRUNC,  AT_REMOVEDIR,      -1,
      07777,    0644, RENAME_EXCHANGE,    AT_SYMLINK_FOLLOW, O_TMPFILE | O_RDWR};
  return choice & 1 ? (uintptr_t)paths[choice >> 1 & 1]
                    : (uint64_t)numbers[choice / 2 % SB_COUNT(numbers)];
}

/* The rules give the host's name for what was located. Here that is where it was found. */
static void run(const struct seccomp_data *data) {
  static SbCall call;
  static SbLocation at[2];
  if (!sb_call_copy(&call, getpid(), data)) return;
  assert(call.name_count >= 1 && call.name_count <= 2 && !(call.mode & S_ISUID));
  for (size_t i = 0; i < call.name_count; i++) {
    if (!sb_locate(root, getpid(), &call.names[i], false, &at[i])) return;
    assert(strncmp(at[i].path, FUZZ_ROOT "/", sizeof FUZZ_ROOT) == 0);
    assert(!strstr(at[i].path, "/../"));
  }
  if (call.operation == SB_CHMOD) call.mode |= S_IRWXU;
  int result = sb_call_perform(&call, at[0].path, call.name_count == 2 ? at[1].path : NULL);
  if (call.operation == SB_OPEN) sb_close(&result);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  SbBytes input = fuzz_input(data, size);
  int open_before = fuzz_open_fds();
  assert(symlink("../outside", FUZZ_ROOT "/d") == 0);
  assert(symlink(FUZZ_TOP "/outside/file", FUZZ_ROOT "/l") == 0);
  fuzz_write_text(FUZZ_ROOT "/f", "");
  while (input.size > 0) {
    struct seccomp_data call = {.nr = choose_number(fuzz_byte(&input))};
    SbBytes choices = fuzz_take(&input, SB_COUNT(call.args));
    char *paths[2];
    paths[0] = fuzz_copy(fuzz_field(&input));
    paths[1] = fuzz_copy(fuzz_field(&input));
    for (size_t i = 0; i < SB_COUNT(call.args); i++)
      call.args[i] = choose_argument(fuzz_byte(&choices), paths);
    run(&call);
    free(paths[0]);
    free(paths[1]);
  }
  fuzz_check_outside();
  fuzz_empty_root();
  assert(fuzz_open_fds() == open_before);
  return 0;
}
