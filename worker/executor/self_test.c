#include "worker/executor/self_test.h"

#include <stdio.h>
#include <string.h>

#include "backends/conformance/trial.h"
#include "core/clock.h"

const tw_offer *tw_reference_for(const tw_offer *tested, const tw_offers *found) {
    const tw_offer *native = tw_offer_named(found, "native:CPU"), *ggml = tw_offer_named(found, "ggml:CPU");
    return ggml && native && tested->engine == native->engine ? ggml : native;
}

static bool try_cases(tw_contestant tested, tw_contestant reference, size_t *counts, tw_error *error) {
    tw_case next;
    for (size_t index = 0; tw_case_at(index, &next); index++) {
        if (!next.in_short_form) {
            continue;
        }
        tw_verdict verdict;
        if (!tw_try_case(&next, index, tested, reference, &verdict, error)) {
            return false;
        }
        counts[verdict.outcome]++;
        if (verdict.outcome == TW_WRONG || verdict.outcome == TW_STRAYED) {
            char fault[512];
            tw_describe_fault(fault, sizeof fault, &next, &verdict);
            printf("  FAILED %s\n", fault);
        } else if (verdict.outcome == TW_PASSED && next.is_large) {
            printf("  %9.3f ms  %-14s %-4s  %.*s\n", (double)verdict.time / TW_MILLISECOND, next.op, next.type,
                   (int)strcspn(next.pattern, "|") - (strchr(next.pattern, '|') != NULL), next.pattern);
        }
        fflush(stdout);
    }
    return true;
}

static bool test_device(const tw_offer *offer, const tw_offer *standard, size_t *failures, tw_error *error) {
    printf("%s:%s (%s), against %s:%s%s\n", offer->engine_name, offer->info.name, offer->info.description,
           standard->engine_name, standard->info.name, offer->engine == standard->engine ? " without fusion" : "");
    tw_contestant tested = {offer->engine, NULL}, reference = {standard->engine, NULL};
    if (!tested.engine->open(offer->index, &tested.device, error)) {
        return false;
    }
    size_t counts[TW_OUTCOMES] = {0};
    bool tried = reference.engine->open(standard->index, &reference.device, error);
    if (tried) {
        tried = try_cases(tested, reference, counts, error);
        reference.engine->close(reference.device);
    }
    tested.engine->close(tested.device);
    *failures += counts[TW_WRONG] + counts[TW_STRAYED];
    if (tried) {
        printf("  %zu passed, %zu failed, %zu declined, %zu without a reference\n", counts[TW_PASSED],
               counts[TW_WRONG] + counts[TW_STRAYED], counts[TW_DECLINED], counts[TW_UNCHECKED]);
    }
    return tried;
}

bool tw_self_test(const tw_offers *chosen, const tw_offers *found, tw_error *error) {
    size_t failures = 0;
    for (const tw_offer *offer = chosen->devices; offer < chosen->devices + chosen->count; offer++) {
        const tw_offer *standard = tw_reference_for(offer, found);
        if (!standard) {
            return tw_fail(error, TW_UNAVAILABLE, "the self-test needs native:CPU as its reference");
        }
        if (!test_device(offer, standard, &failures, error)) {
            return tw_fail_within(error, "%s:%s", offer->engine_name, offer->info.name);
        }
    }
    return failures == 0 || tw_fail(error, TW_UNAVAILABLE, "%zu cases of the self-test failed", failures);
}
