/* heir TURNS

   A second thread starts this program again, and so takes the number of the first, which is opening
   files. Each turn checks that it may still run on as many processors as the first could. */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include <err.h>
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static char turns[16], count[16];

static void *succeed(void *program) {
  execl(program, program, turns, count, NULL);
  err(2, "exec");
}

int main(int argc, char **argv) {
  cpu_set_t processors;
  if (argc < 2 || sched_getaffinity(0, sizeof processors, &processors) != 0) return 2;
  long left = strtol(argv[1], NULL, 10);
  if (argc > 2 && strtol(argv[2], NULL, 10) != CPU_COUNT(&processors)) return puts("narrowed") < 0;
  if (left == 0) return puts("kept") < 0;
  snprintf(turns, sizeof turns, "%ld", left - 1);
  snprintf(count, sizeof count, "%d", CPU_COUNT(&processors));
  pthread_create(&(pthread_t){0}, NULL, succeed, argv[0]);
  for (;;)
    close(open(argv[0], O_RDONLY));
}
