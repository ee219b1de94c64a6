// Formatting and parsing of short texts.
#pragma once

#include "core/base.h"

// Formats into `text`, cutting what does not fit. False if it was cut.
bool tw_format(char *text, size_t capacity, const char *format, ...) TW_PRINTF(3);

// The same, after what `text` already holds.
bool tw_append(char *text, size_t capacity, const char *format, ...) TW_PRINTF(3);

// Copies `raw` with every byte outside printable ASCII as \xNN, so that it stays one harmless line of text.
void tw_escape(char *text, size_t capacity, const char *raw);

// Cuts white space off both ends, in place.
char *tw_trim(char *text);

// Returned by value, so that `tw_size_text(n).text` can be an argument.
typedef struct {
    char text[24];
} tw_short_text;

// "512 B", "1.5 MiB", "24.0 GiB".
tw_short_text tw_size_text(uint64_t bytes);

// Decimal digits and nothing else, at most `limit`.
TW_MUST_CHECK bool tw_parse_number(const char *text, uint64_t limit, uint64_t *number);

// "4096", "512M", "1.5GiB", "8 gb". Units are powers of 1024.
TW_MUST_CHECK bool tw_parse_size(const char *text, uint64_t *bytes);

// `hex` takes 2 * size + 1 characters.
void tw_hex_encode(char *hex, const uint8_t *bytes, size_t size);

// True if `hex` is exactly 2 * size hexadecimal digits.
TW_MUST_CHECK bool tw_hex_decode(uint8_t *bytes, size_t size, const char *hex);
