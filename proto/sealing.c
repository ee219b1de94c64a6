#include "proto/sealing.h"

#include <endian.h>
#include <openssl/evp.h>
#include <string.h>

#define TAG_BYTES (TW_SEAL_OVERHEAD - TW_SEAL_HEADER_BYTES)
#define NONCE_BYTES 12

bool tw_seal_open(tw_seal *seal, const uint8_t key[TW_SEAL_KEY_BYTES], bool is_sender) {
    *seal = (tw_seal){.cipher = EVP_CIPHER_CTX_new()};
    return seal->cipher && EVP_CipherInit_ex(seal->cipher, EVP_aes_256_gcm(), NULL, key, NULL, is_sender);
}

void tw_seal_close(tw_seal *seal) {
    EVP_CIPHER_CTX_free(seal->cipher);
    *seal = (tw_seal){0};
}

// Encrypts or decrypts the body of the next record.
static bool transform(tw_seal *seal, const uint8_t *header, uint8_t *to, const uint8_t *from, size_t size) {
    uint8_t nonce[NONCE_BYTES] = {0};
    const uint64_t count = htole64(seal->count++);
    memcpy(nonce, &count, sizeof count);
    int written;
    return EVP_CipherInit_ex(seal->cipher, NULL, NULL, NULL, nonce, -1) &&
           EVP_CipherUpdate(seal->cipher, NULL, &written, header, TW_SEAL_HEADER_BYTES) &&
           EVP_CipherUpdate(seal->cipher, to, &written, from, (int)size);
}

bool tw_seal_record(tw_seal *seal, uint8_t *record, const uint8_t *plain, tw_sealed_sizes sizes) {
    const uint32_t header[] = {htole32(sizes.payload), htole32(sizes.envelope)};
    memcpy(record, header, sizeof header);
    const size_t size = tw_sealed_size(sizes) - TW_SEAL_OVERHEAD;
    uint8_t *tag = record + TW_SEAL_HEADER_BYTES + size;
    return transform(seal, record, record + TW_SEAL_HEADER_BYTES, plain, size) &&
           EVP_CipherFinal_ex(seal->cipher, tag, &(int){0}) &&
           EVP_CIPHER_CTX_ctrl(seal->cipher, EVP_CTRL_AEAD_GET_TAG, TAG_BYTES, tag);
}

tw_sealed_sizes tw_read_sealed_sizes(const uint8_t *record) {
    uint32_t header[2];
    memcpy(header, record, sizeof header);
    return (tw_sealed_sizes){le32toh(header[0]), le32toh(header[1])};
}

bool tw_unseal_record(tw_seal *seal, uint8_t *plain, const uint8_t *record) {
    const size_t size = tw_sealed_size(tw_read_sealed_sizes(record)) - TW_SEAL_OVERHEAD;
    const uint8_t *body = record + TW_SEAL_HEADER_BYTES;
    return transform(seal, record, plain, body, size) &&
           EVP_CIPHER_CTX_ctrl(seal->cipher, EVP_CTRL_AEAD_SET_TAG, TAG_BYTES, (void *)(body + size)) &&
           EVP_CipherFinal_ex(seal->cipher, plain + size, &(int){0});
}
