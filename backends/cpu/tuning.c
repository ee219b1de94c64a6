#include "backends/cpu/tuning.h"

#include <stdlib.h>
#include <strings.h>
#include <sys/auxv.h>

#include "core/text.h"

bool tw_choose_tuning(const tw_tuning **tuning, tw_error *error) {
    const struct {
        const char *name;
        const tw_tuning *tuning;
        bool runs;
    } CHOICES[] = {
#if defined(__x86_64__)
        {"avx512", &tw_avx512,
         __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
             __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512vnni")},
        // Every CPU with these two converts halves as well.
        {"avx2", &tw_avx2, __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")},
#elif defined(__aarch64__)
        {"neon", &tw_neon, getauxval(AT_HWCAP) & HWCAP_ASIMDDP},
#endif
        {"plain", NULL, true},
    };
    const char *wanted = getenv(TW_CPU_SETTING);
    char possible[64] = "";
    for (size_t i = 0; i < TW_COUNT(CHOICES); i++) {
        if (!CHOICES[i].runs) {
            continue;
        }
        if (!wanted || !*wanted || strcasecmp(wanted, CHOICES[i].name) == 0) {
            *tuning = CHOICES[i].tuning;
            return true;
        }
        tw_append(possible, sizeof possible, "%s%s", *possible ? " or " : "", CHOICES[i].name);
    }
    return tw_fail(error, TW_INVALID, TW_CPU_SETTING " is '%s', but this CPU can run only %s", wanted, possible);
}
