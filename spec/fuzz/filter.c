/* The supervisor's seccomp program. The input is a call's arguments and then a row of rules. For
   every number, the program must give the action of the first rule that fits. */
#include "programs/supervisor/filter.h"

#include "fuzz.h"

enum { NUMBERS = 40, MOST_RULES = 100 };

static uint32_t run(const SbFilter *filter, const struct seccomp_data *call) {
  uint32_t value = 0;
  for (const struct sock_filter *at = filter->code;; at++) {
    assert(at < filter->code + filter->length);
    if (at->code == BPF_RET) return at->k;
    if (at->code == (BPF_LD | BPF_ABS))
      memcpy(&value, (const char *)call + at->k, sizeof value);
    else if (at->code == (BPF_ALU | BPF_AND))
      value &= at->k;
    else if (at->code == (BPF_JMP | BPF_JA))
      at += at->k;
    else
      at += (at->code == (BPF_JMP | BPF_JGE) ? value >= at->k : value == at->k) ? at->jt : at->jf;
  }
}

static uint32_t first_fit(const SbRule *rule, size_t count, const struct seccomp_data *call) {
  for (; count > 0; count--, rule++)
    if (rule->number == call->nr && (call->args[rule->argument] & rule->mask) == rule->value)
      return rule->action;
  return ALLOW;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  SbBytes input = fuzz_input(data, size);
  struct seccomp_data call = {0};
  for (size_t i = 0; i < SB_COUNT(call.args); i++)
    call.args[i] = fuzz_byte(&input);
  SbRule given[MOST_RULES];
  size_t count = 0;
  for (; input.size > 0 && count < MOST_RULES; count++) {
    unsigned number = fuzz_byte(&input) % NUMBERS, choice = fuzz_byte(&input), mask = choice & 3;
    given[count] = (SbRule){(int)number, FAIL(count), (choice >> 4) % SB_COUNT(call.args), mask,
                            choice >> 2 & mask};
  }
  SbRules rules = {0};
  sb_rules_add(&rules, given, count);
  SbFilter filter = sb_rules_compile(&rules);
  call.arch = filter.code[1].k;
  for (; call.nr <= NUMBERS; call.nr++)
    assert(run(&filter, &call) == first_fit(given, count, &call));
  return 0;
}
