/* The program searches for the call's number by halves. The kernel runs it once for every number as
   it installs it, which for a plain list takes longer than starting a shell. */
#include "programs/supervisor/filter.h"

#include <linux/audit.h>
#include <stdlib.h>

#if defined __x86_64__
#define ARCHITECTURE AUDIT_ARCH_X86_64
#elif defined __aarch64__
#define ARCHITECTURE AUDIT_ARCH_AARCH64
#elif defined __riscv && __riscv_xlen == 64
#define ARCHITECTURE AUDIT_ARCH_RISCV64
#else
#define ARCHITECTURE 0 /* no call matches, so none is supervised */
#endif

enum { LOAD = BPF_LD | BPF_ABS, EQUALS = BPF_JMP | BPF_JEQ, SHORT_LIST = 4 };

void sb_rules_add(SbRules *rules, const SbRule *more, size_t count) {
  if (rules->count + count > SB_MAX_RULES) abort();
  for (; count > 0; count--, more++) {
    SbRule *at = rules->list + rules->count++;
    for (; at > rules->list && at[-1].number > more->number; at--)
      *at = at[-1];
    *at = *more;
  }
}

static struct sock_filter *emit(SbFilter *filter, int code, size_t value, int if_true,
                                int if_false) {
  if (filter->length == SB_MAX_FILTER) abort();
  filter->code[filter->length] =
      (struct sock_filter){(uint16_t)code, (uint8_t)if_true, (uint8_t)if_false, (uint32_t)value};
  return filter->code + filter->length++;
}

static void emit_list(SbFilter *filter, const SbRule *rule, const SbRule *end) {
  for (; rule < end; rule++) {
    emit(filter, EQUALS, (size_t)rule->number, 0, rule->mask ? 5 : 1);
    if (rule->mask) { /* an argument's low half comes first */
      emit(filter, LOAD, offsetof(struct seccomp_data, args) + rule->argument * sizeof(__u64), 0,
           0);
      emit(filter, BPF_ALU | BPF_AND, rule->mask, 0, 0);
      emit(filter, EQUALS, rule->value, 0, 1);
    }
    emit(filter, BPF_RET, rule->action, 0, 0);
    if (rule->mask) emit(filter, LOAD, offsetof(struct seccomp_data, nr), 0, 0);
  }
  emit(filter, BPF_RET, ALLOW, 0, 0);
}

static void emit_search(SbFilter *filter, const SbRule *first, const SbRule *end) {
  if (end - first <= SHORT_LIST || first->number == end[-1].number) {
    emit_list(filter, first, end);
    return;
  }
  const SbRule *middle = first + (end - first) / 2; /* the rules of one call stay together */
  while (middle->number == first->number)
    middle++;
  while (middle[-1].number == middle->number)
    middle--;
  emit(filter, BPF_JMP | BPF_JGE, (size_t)middle->number, 0, 1);
  struct sock_filter *jump = emit(filter, BPF_JMP | BPF_JA, 0, 0, 0);
  emit_search(filter, first, middle);
  jump->k = (uint32_t)(filter->code + filter->length - jump - 1);
  emit_search(filter, middle, end);
}

SbFilter sb_rules_compile(const SbRules *rules) {
  SbFilter filter = {0};
  emit(&filter, LOAD, offsetof(struct seccomp_data, arch), 0, 0);
  emit(&filter, EQUALS, ARCHITECTURE, 1, 0);
  emit(&filter, BPF_RET, ALLOW, 0, 0);
  emit(&filter, LOAD, offsetof(struct seccomp_data, nr), 0, 0);
  emit_search(&filter, rules->list, rules->list + rules->count);
  return filter;
}
