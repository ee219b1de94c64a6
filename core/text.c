#include "core/text.h"

#include <ctype.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

static const char HEX_DIGITS[] = "0123456789abcdef";

static bool format_list(char *text, size_t capacity, const char *format, va_list arguments) {
    const int length = vsnprintf(text, capacity, format, arguments);
    return length >= 0 && (size_t)length < capacity;
}

bool tw_format(char *text, size_t capacity, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    const bool whole = format_list(text, capacity, format, arguments);
    va_end(arguments);
    return whole;
}

bool tw_append(char *text, size_t capacity, const char *format, ...) {
    const size_t used = strlen(text);
    va_list arguments;
    va_start(arguments, format);
    const bool whole = format_list(text + used, capacity - used, format, arguments);
    va_end(arguments);
    return whole;
}

void tw_escape(char *text, size_t capacity, const char *raw) {
    size_t used = 0;
    for (const unsigned char *byte = (const unsigned char *)raw; *byte; byte++) {
        const bool printable = *byte >= ' ' && *byte <= '~';
        if (used + (printable ? 1 : 4) >= capacity) {
            break;
        }
        if (printable) {
            text[used++] = (char)*byte;
        } else {
            used += (size_t)snprintf(text + used, capacity - used, "\\x%02x", *byte);
        }
    }
    text[used] = '\0';
}

char *tw_trim(char *text) {
    while (isspace((unsigned char)*text)) {
        text++;
    }
    for (size_t length = strlen(text); length > 0 && isspace((unsigned char)text[length - 1]); length--) {
        text[length - 1] = '\0';
    }
    return text;
}

tw_short_text tw_size_text(uint64_t bytes) {
    static const char *const units[] = {"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
    size_t unit = 0;
    double amount = (double)bytes;
    for (; amount >= 1024; unit++) {
        amount /= 1024;
    }
    tw_short_text size;
    tw_format(size.text, sizeof size.text, "%.*f %s", unit ? 1 : 0, amount, units[unit]);
    return size;
}

// Returns what follows the digits, or NULL if there are none or they overflow.
static const char *parse_digits(const char *text, uint64_t *number) {
    const char *end = text;
    for (*number = 0; isdigit((unsigned char)*end); end++) {
        if (__builtin_mul_overflow(*number, 10, number) || __builtin_add_overflow(*number, *end - '0', number)) {
            return NULL;
        }
    }
    return end == text ? NULL : end;
}

bool tw_parse_number(const char *text, uint64_t limit, uint64_t *number) {
    const char *end = parse_digits(text, number);
    return end && !*end && *number <= limit;
}

bool tw_parse_size(const char *text, uint64_t *bytes) {
    uint64_t whole;
    const char *rest = parse_digits(text, &whole);
    if (!rest) {
        return false;
    }
    double fraction = 0;
    if (*rest == '.') {
        double place = 1;
        for (rest++; isdigit((unsigned char)*rest); rest++) {
            place /= 10;
            fraction += (*rest - '0') * place;
        }
    }
    rest += *rest == ' ';
    static const char prefixes[] = "KMGT";
    const char *prefix = *rest ? strchr(prefixes, toupper((unsigned char)*rest)) : NULL;
    const uint64_t unit = prefix ? UINT64_C(1) << (10 * (prefix - prefixes + 1)) : 1;
    rest += prefix != NULL;
    if (*rest && strcasecmp(rest, "B") != 0 && !(prefix && strcasecmp(rest, "iB") == 0)) {
        return false;
    }
    return !__builtin_mul_overflow(whole, unit, bytes) &&
           !__builtin_add_overflow(*bytes, (uint64_t)(fraction * (double)unit), bytes);
}

void tw_hex_encode(char *hex, const uint8_t *bytes, size_t size) {
    for (size_t i = 0; i < size; i++) {
        hex[2 * i] = HEX_DIGITS[bytes[i] >> 4];
        hex[2 * i + 1] = HEX_DIGITS[bytes[i] & 15];
    }
    hex[2 * size] = '\0';
}

bool tw_hex_decode(uint8_t *bytes, size_t size, const char *hex) {
    if (strlen(hex) != 2 * size) {
        return false;
    }
    memset(bytes, 0, size);
    for (size_t i = 0; i < 2 * size; i++) {
        const char *digit = strchr(HEX_DIGITS, tolower((unsigned char)hex[i]));
        if (!digit) {
            return false;
        }
        bytes[i / 2] = (uint8_t)(bytes[i / 2] << 4 | (digit - HEX_DIGITS));
    }
    return true;
}
