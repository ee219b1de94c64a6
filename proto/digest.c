#include "proto/digest.h"

#include <openssl/evp.h>
#include <string.h>

bool tw_digest_compute(tw_digest *digest, const void *data, size_t size, tw_error *error) {
    return EVP_Digest(data, size, digest->bytes, NULL, EVP_sha256(), NULL) ||
           tw_fail(error, TW_SYSTEM_ERROR, "OpenSSL cannot compute a SHA-256");
}

bool tw_digest_matches(const tw_digest *digest, const void *data, size_t size) {
    tw_digest actual;
    tw_error ignored;
    return tw_digest_compute(&actual, data, size, &ignored) && memcmp(&actual, digest, sizeof actual) == 0;
}
