#include "client/settings.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "core/clock.h"
#include "core/log.h"

#define DEFAULT_TIMEOUT (30 * TW_SECOND)

static const char *variable(const char *name) {
    const char *value = getenv(name);
    return value && *value ? value : NULL;
}

static bool read_timeout(int64_t *timeout, tw_error *error) {
    const char *text = variable("TENSORWIRE_TIMEOUT");
    *timeout = DEFAULT_TIMEOUT;
    if (!text) {
        return true;
    }
    char *unit;
    const double seconds = strtod(text, &unit);
    if (!(seconds >= 1 && seconds <= 1e6) || (*unit && strcmp(unit, "s") != 0)) {
        return tw_fail(error, TW_INVALID, "TENSORWIRE_TIMEOUT is '%s'; use a number of seconds from 1 to 1000000",
                       text);
    }
    *timeout = (int64_t)(seconds * (double)TW_SECOND);
    return true;
}

static bool read_activations(Tw__Encoding *encoding, tw_error *error) {
    const char *text = variable("TENSORWIRE_ACTIVATIONS");
    if (!text || strcasecmp(text, "f32") == 0) {
        *encoding = TW__ENCODING__ENCODING_RAW;
    } else if (strcasecmp(text, "f16") == 0) {
        *encoding = TW__ENCODING__ENCODING_F16;
    } else if (strcasecmp(text, "q8_0") == 0) {
        *encoding = TW__ENCODING__ENCODING_Q8_0;
    } else {
        return tw_fail(error, TW_INVALID, "TENSORWIRE_ACTIVATIONS is '%s'; use f32, f16 or q8_0", text);
    }
    return true;
}

static bool read_insecure(bool *insecure, tw_error *error) {
    const char *text = variable("TENSORWIRE_INSECURE");
    *insecure = text && strcmp(text, "1") == 0;
    return *insecure || !text || strcmp(text, "0") == 0 ||
           tw_fail(error, TW_INVALID, "TENSORWIRE_INSECURE is '%s'; use 0 or 1", text);
}

bool tw_settings_read(tw_settings *settings, tw_error *error) {
    settings->trace_path = variable("TENSORWIRE_TRACE");
    settings->workers = variable("TENSORWIRE_RPC");
    return tw_log_start("tensorwire", TW_LOG_WARN, error) && read_timeout(&settings->timeout, error) &&
           read_activations(&settings->activations, error) && read_insecure(&settings->insecure, error);
}
