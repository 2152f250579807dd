/* The rules by which the kernel sends calls to the supervisor, and the program made of them. */
#ifndef SB_FILTER_H
#define SB_FILTER_H

#include <linux/seccomp.h>
#include <stdint.h>

#include "common/control.h"

/* The first rule that fits a call decides, and a call that none fits is allowed. A rule fits if the
   low half of the argument, under the mask, has the value. */
typedef struct {
  int number;
  uint32_t action;
  unsigned argument, mask, value;
} SbRule;

#define ASK SECCOMP_RET_USER_NOTIF
#define ALLOW SECCOMP_RET_ALLOW
#define FAIL(error) (SECCOMP_RET_ERRNO | (error))
#define ALWAYS 0, 0, 0
#define IS(argument, value) argument, UINT32_MAX, value
#define HAS_ALL(argument, bits) argument, bits, bits
#define HAS_NONE(argument, bits) argument, bits, 0

enum { SB_MAX_RULES = 256 };
typedef struct {
  size_t count;
  SbRule list[SB_MAX_RULES]; /* by number */
} SbRules;

void sb_rules_add(SbRules *rules, const SbRule *more, size_t count);
#define SB_ADD_RULES(rules, ...)                                                                   \
  sb_rules_add(rules, (SbRule[]){__VA_ARGS__}, sizeof((SbRule[]){__VA_ARGS__}) / sizeof(SbRule))

SbFilter sb_rules_compile(const SbRules *rules);

#endif
