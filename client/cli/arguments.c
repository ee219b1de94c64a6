#include "client/cli/arguments.h"

#include <stdlib.h>
#include <string.h>

static const tw_flag *find_flag(const tw_flag *flags, const char *word) {
    const size_t length = strcspn(word, "=");
    for (; flags->name; flags++) {
        if ((strlen(flags->name) == length && strncmp(word, flags->name, length) == 0) ||
            (flags->short_name && strcmp(word, flags->short_name) == 0)) {
            return flags;
        }
    }
    return NULL;
}

bool tw_parse_cluster_arguments(tw_cluster_arguments *arguments, char **words, const tw_flag *flags, tw_error *error) {
    const char *list = NULL, *key_file = NULL, *insecure = NULL, *json = NULL;
    const tw_flag common[] = {{"--rpc", NULL, true, &list},
                              {"--key-file", NULL, true, &key_file},
                              {"--insecure", NULL, false, &insecure},
                              {"--json", NULL, false, &json},
                              {0}};
    arguments->workers.count = 0;
    for (; *words; words++) {
        const tw_flag *flag = find_flag(common, *words) ? find_flag(common, *words) : find_flag(flags, *words);
        const char *attached = strchr(*words, '=');
        if (!flag || (attached && !flag->has_value)) {
            return tw_fail(error, TW_INVALID, "%s is not an option here; see tensorwire --help", *words);
        }
        if (flag->has_value && !attached && !words[1]) {
            return tw_fail(error, TW_INVALID, "%s needs a value", *words);
        }
        *flag->value = attached ? attached + 1 : flag->has_value ? *++words : "";
        if (flag->value == &list && !tw_worker_list_add(&arguments->workers, list, error)) {
            return false;
        }
    }
    if (key_file) {
        setenv("TENSORWIRE_KEY_FILE", key_file, 1);
    }
    if (insecure) {
        setenv("TENSORWIRE_INSECURE", "1", 1);
    }
    arguments->json = json != NULL;
    if (!tw_settings_read(&arguments->settings, error) ||
        (!list && arguments->settings.workers &&
         !tw_worker_list_add(&arguments->workers, arguments->settings.workers, error))) {
        return false;
    }
    return arguments->workers.count || tw_fail(error, TW_INVALID, "name the workers with --rpc or in TENSORWIRE_RPC");
}
