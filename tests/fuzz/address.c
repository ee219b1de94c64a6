// The input is an address. If it parses, its text must parse to the same address, and be safe to hand to ZeroMQ.
#include "proto/address.h"

#include "tests/fuzz/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    char *text = strndup((const char *)data, size);
    tw_address address, again;
    tw_error error;
    if (tw_address_parse(&address, text, 50052, &error)) {
        TW_INSIST(*address.host && address.port && !strpbrk(address.text, " \t\r\n,;/*"));
        TW_INSIST(tw_address_parse(&again, address.text, 1, &error));
        TW_INSIST(strcmp(again.host, address.host) == 0 && again.port == address.port);
        TW_INSIST(strcmp(again.text, address.text) == 0);
    } else {
        TW_INSIST(error.code == TW_INVALID && strstr(error.message, "is not an address: "));
    }
    free(text);
    return 0;
}
