#include "proto/keys.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <openssl/core_names.h>
#include <openssl/crypto.h>
#include <openssl/kdf.h>
#include <openssl/rand.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zmq.h>

#include "core/log.h"
#include "core/text.h"

#define KEY_PREFIX "tensorwire-key-1:"
#define MAX_FILE_BYTES 16384
#define Z85_KEY_BYTES 41

bool tw_random_bytes(uint8_t *bytes, size_t size, tw_error *error) {
    return RAND_bytes(bytes, (int)size) == 1 || tw_fail(error, TW_SYSTEM_ERROR, "OpenSSL has no randomness");
}

static bool derive_pair(tw_key_pair *pair, uint8_t cluster_key[TW_KEY_BYTES], char *purpose) {
    const OSSL_PARAM parameters[] = {
        OSSL_PARAM_construct_utf8_string(OSSL_KDF_PARAM_DIGEST, "SHA256", 0),
        OSSL_PARAM_construct_octet_string(OSSL_KDF_PARAM_KEY, cluster_key, TW_KEY_BYTES),
        OSSL_PARAM_construct_octet_string(OSSL_KDF_PARAM_INFO, purpose, strlen(purpose)),
        OSSL_PARAM_construct_end(),
    };
    EVP_KDF *hkdf = EVP_KDF_fetch(NULL, "HKDF", NULL);
    EVP_KDF_CTX *context = hkdf ? EVP_KDF_CTX_new(hkdf) : NULL;
    char secret_text[Z85_KEY_BYTES];
    char public_text[Z85_KEY_BYTES];
    const bool derived = context && EVP_KDF_derive(context, pair->secret_key, TW_KEY_BYTES, parameters) == 1 &&
                         zmq_z85_encode(secret_text, pair->secret_key, TW_KEY_BYTES) &&
                         zmq_curve_public(public_text, secret_text) == 0 &&
                         zmq_z85_decode(pair->public_key, public_text);
    OPENSSL_cleanse(secret_text, sizeof secret_text);
    EVP_KDF_CTX_free(context);
    EVP_KDF_free(hkdf);
    return derived;
}

static bool add_key(tw_keyring *keyring, const char *line, tw_error *error) {
    uint8_t cluster_key[TW_KEY_BYTES];
    if (strncmp(line, KEY_PREFIX, strlen(KEY_PREFIX)) != 0 ||
        !tw_hex_decode(cluster_key, sizeof cluster_key, line + strlen(KEY_PREFIX))) {
        return tw_fail(error, TW_INVALID, "not a key, which is '" KEY_PREFIX "' and 64 hexadecimal digits");
    }
    if (keyring->count == TW_MAX_KEYS) {
        return tw_fail(error, TW_EXHAUSTED, "a file may list at most %d keys", TW_MAX_KEYS);
    }
    tw_key *key = &keyring->keys[keyring->count++];
    const bool derived = derive_pair(&key->listener, cluster_key, "tensorwire 1 curve listener") &&
                         derive_pair(&key->caller, cluster_key, "tensorwire 1 curve caller");
    OPENSSL_cleanse(cluster_key, sizeof cluster_key);
    return derived || tw_fail(error, TW_SYSTEM_ERROR, "cannot derive keys: OpenSSL needs HKDF, and libzmq CURVE");
}

// Keys are ASCII, so dropping all other bytes undoes byte order marks and UTF-16 alike. Line ends become "\n".
static void normalise(char *text, size_t length) {
    size_t kept = 0;
    char previous = '\0';
    for (size_t i = 0; i < length; i++) {
        const char character = text[i];
        if (character == '\0' || (unsigned char)character >= 0x80) {
            continue;
        }
        if (character == '\r') {
            text[kept++] = '\n';
        } else if (character != '\n' || previous != '\r') {
            text[kept++] = character;
        }
        previous = character;
    }
    text[kept] = '\0';
}

static bool read_key_file(char text[MAX_FILE_BYTES], const char *path, tw_error *error) {
    const long length = tw_read_text(path, text, MAX_FILE_BYTES);
    if (length < 0) {
        return tw_fail_errno(error, "cannot read the key file %s", path);
    }
    if (length == MAX_FILE_BYTES - 1) {
        return tw_fail(error, TW_INVALID, "%s is too long to be a key file", path);
    }
    normalise(text, (size_t)length);
    return true;
}

static bool parse_keys(tw_keyring *keyring, char *text, tw_error *error) {
    for (int number = 1; text; number++) {
        char *line = strsep(&text, "\n");
        line[strcspn(line, "#")] = '\0';
        line = tw_trim(line);
        if (*line && !add_key(keyring, line, error)) {
            return tw_fail_within(error, "%s, line %d", keyring->path, number);
        }
    }
    return keyring->count || tw_fail(error, TW_INVALID, "the key file %s holds no key", keyring->path);
}

bool tw_keyring_load(tw_keyring *keyring, const char *path, tw_error *error) {
    *keyring = (tw_keyring){0};
    tw_format(keyring->path, sizeof keyring->path, "%s", path);
    char text[MAX_FILE_BYTES];
    const bool loaded = read_key_file(text, path, error) && parse_keys(keyring, text, error);
    OPENSSL_cleanse(text, sizeof text);
    struct stat file;
    if (loaded && stat(path, &file) == 0 && (file.st_mode & S_IROTH)) {
        tw_log(TW_LOG_WARN, "every user can read the key file; run: chmod 600 %s", path);
    }
    return loaded;
}

// Writes `earlier` and a new key to a private file beside `path`.
static bool write_draft(char draft[PATH_MAX], const char *path, const char *earlier, tw_error *error) {
    uint8_t key[TW_KEY_BYTES];
    if (!tw_random_bytes(key, sizeof key, error)) {
        return false;
    }
    tw_format(draft, PATH_MAX, "%s.XXXXXX", path);
    const int fd = mkostemp(draft, O_CLOEXEC);
    if (fd < 0) {
        return tw_fail_errno(error, "cannot write the key file %s", path);
    }
    char hex[2 * TW_KEY_BYTES + 1];
    tw_hex_encode(hex, key, sizeof key);
    const char *line_end = *earlier && earlier[strlen(earlier) - 1] != '\n' ? "\n" : "";
    const bool written = (dprintf(fd, "%s%s" KEY_PREFIX "%s\n", earlier, line_end, hex) > 0 && fsync(fd) == 0) ||
                         tw_fail_errno(error, "cannot write the key file %s", path);
    OPENSSL_cleanse(key, sizeof key);
    OPENSSL_cleanse(hex, sizeof hex);
    close(fd);
    if (!written) {
        unlink(draft);
    }
    return written;
}

bool tw_key_file_create(const char *path, bool *created, tw_error *error) {
    *created = false;
    if (access(path, F_OK) == 0) {
        return true;
    }
    char folder[PATH_MAX];
    char draft[PATH_MAX];
    tw_format(folder, sizeof folder, "%s", path);
    if (!tw_make_folders(dirname(folder), error) || !write_draft(draft, path, "", error)) {
        return false;
    }
    *created = link(draft, path) == 0;
    const bool exists = *created || errno == EEXIST || tw_fail_errno(error, "cannot create the key file %s", path);
    unlink(draft);
    return exists;
}

bool tw_key_file_add(const char *path, tw_error *error) {
    tw_keyring keyring;
    if (!tw_keyring_load(&keyring, path, error)) {
        return false;
    }
    if (keyring.count == TW_MAX_KEYS) {
        return tw_fail(error, TW_EXHAUSTED, "%s already lists %d keys; remove an old one", path, TW_MAX_KEYS);
    }
    char text[MAX_FILE_BYTES];
    char draft[PATH_MAX];
    bool added = read_key_file(text, path, error) && write_draft(draft, path, text, error);
    if (added && rename(draft, path) != 0) {
        added = tw_fail_errno(error, "cannot replace the key file %s", path);
        unlink(draft);
    }
    OPENSSL_cleanse(text, sizeof text);
    return added;
}
