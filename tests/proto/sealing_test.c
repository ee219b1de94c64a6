#include "proto/sealing.h"

#include <string.h>

#include "tests/suite.h"

#define PLAIN "a payload, and its envelope"
#define RECORD_BYTES (sizeof PLAIN + TW_SEAL_OVERHEAD)

static const uint8_t KEY[TW_SEAL_KEY_BYTES] = {1}, OTHER_KEY[TW_SEAL_KEY_BYTES] = {2};
static uint8_t records[2][RECORD_BYTES];

static void seal_two_records(void) {
    tw_seal sender;
    TW_REQUIRE(tw_seal_open(&sender, KEY, true));
    for (size_t i = 0; i < TW_COUNT(records); i++) {
        TW_REQUIRE(tw_seal_record(&sender, records[i], (const uint8_t *)PLAIN, (tw_sealed_sizes){9, sizeof PLAIN - 9}));
    }
    tw_seal_close(&sender);
}

static bool open_in_turn(const uint8_t *key, const uint8_t *first, const uint8_t *second) {
    tw_seal receiver;
    uint8_t plain[2][sizeof PLAIN];
    const bool opened = tw_seal_open(&receiver, key, false) && tw_unseal_record(&receiver, plain[0], first) &&
                        tw_unseal_record(&receiver, plain[1], second);
    tw_seal_close(&receiver);
    CU_ASSERT(!opened || (memcmp(plain[0], PLAIN, sizeof PLAIN) == 0 && memcmp(plain[1], PLAIN, sizeof PLAIN) == 0));
    return opened;
}

static void records_open_only_with_their_key_and_in_their_order(void) {
    seal_two_records();
    CU_ASSERT(!memmem(records, sizeof records, "payload", strlen("payload")));
    CU_ASSERT(open_in_turn(KEY, records[0], records[1]));
    CU_ASSERT(!open_in_turn(OTHER_KEY, records[0], records[1]));
    CU_ASSERT(!open_in_turn(KEY, records[0], records[0]));
    CU_ASSERT(!open_in_turn(KEY, records[1], records[0]));
}

static void no_altered_record_opens(void) {
    seal_two_records();
    for (size_t at = TW_SEAL_HEADER_BYTES; at < RECORD_BYTES; at++) {
        records[1][at] ^= 1;
        CU_ASSERT(!open_in_turn(KEY, records[0], records[1]));
        records[1][at] ^= 1;
    }
    // One byte moves from the envelope to the payload.
    records[1][0]++;
    records[1][4]--;
    CU_ASSERT(!open_in_turn(KEY, records[0], records[1]));
}

TW_SUITE(TW_TEST(records_open_only_with_their_key_and_in_their_order), TW_TEST(no_altered_record_opens))
