/* sandbox-archive COMMAND [OPTION]... [FROM TO]

     pack DIRECTORY FILE     writes a tree as a tar archive
       -o PATH  leave out whatever has this name
       -p PID   the directory is as this process sees it
       -s PATH  leave this directory out
       -x PATH  enter the mount at this place; all others are left out
       -z NAME  compress
     unpack FILE DIRECTORY
       -i       it is an image's root: its owner can read all of it
       -l       it is a layer, with whiteouts
     digest FILE ALGORITHM
     sync DIRECTORY          writes its file system to disk
     machine                 gives the processor's name in place of a digest

   -B and -F limit bytes and files, of which -b and -f are used already. It replies as
   lua/sandbox/drivers/local/helper.lua describes, and dies when the host speaks or hangs up. */
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "common/flush.h"
#include "programs/archive/archive.h"

/* SIGIO ends a process by default, wherever in libarchive it is. */
static void die_with_host(void) {
  fcntl(STDOUT_FILENO, F_SETOWN, getpid());
  fcntl(STDOUT_FILENO, F_SETFL, O_ASYNC);
  if (poll(&(struct pollfd){STDOUT_FILENO, POLLIN, 0}, 1, 0) > 0) _exit(1);
}

static bool take_option(SbWork *work, int flag) {
  int64_t *number = flag == 'b'   ? &work->bytes
                    : flag == 'f' ? &work->files
                    : flag == 'B' ? &work->max_bytes
                    : flag == 'F' ? &work->max_files
                                  : NULL;
  if (number) *number = strtoll(optarg, NULL, 10);
  if (flag == 'i') work->is_image = true;
  if (flag == 'l') work->is_layer = true;
  if (flag == 'p') work->process = optarg;
  if (flag == 's') work->skipped = optarg;
  if (flag == 'z') work->compression = optarg;
  if (flag == 'x') work->crossings[work->crossing_count++] = optarg;
  if (flag == 'o') work->omissions[work->omission_count++] = optarg;
  return flag != '?' && work->crossing_count + work->omission_count < SB_MAX_CROSSINGS;
}

static void name_machine(SbWork *work) {
  struct utsname system;
  if (uname(&system) == 0) snprintf(work->digest, sizeof work->digest, "%s", system.machine);
}

static void sync_directory(SbWork *work) {
  SB_AUTO(sb_close) int fd = open(work->to, O_RDONLY | O_CLOEXEC);
  if (fd < 0 || sb_flush_file_system(fd) != 0) sb_give_up_errno("sync", work->to);
}

int main(int argc, char **argv) {
  static const struct {
    const char *name;
    int operands;
    void (*run)(SbWork *work);
  } commands[] = {{"pack", 2, sb_pack},
                  {"unpack", 2, sb_unpack},
                  {"digest", 2, sb_digest_file},
                  {"sync", 1, sync_directory},
                  {"machine", 0, name_machine}};
  SbWork work = {0};
  bool valid = argc > 1;
  optind = 2;
  for (int flag; valid && (flag = getopt(argc, argv, "+b:f:B:F:ilo:p:s:x:z:")) != -1;)
    valid = take_option(&work, flag);
  for (size_t i = 0; valid && i < SB_COUNT(commands); i++) {
    if (strcmp(argv[1], commands[i].name) != 0 || argc - optind != commands[i].operands) continue;
    die_with_host();
    signal(SIGXFSZ, SIG_IGN);
    umask(0);
    work.from = argv[argc - 2];
    work.to = argv[argc - 1];
    commands[i].run(&work);
    sb_succeed(&work);
  }
  sb_give_up("invalid_argument", "sandbox-archive is started by the library, not by hand");
}
