// The program that has loaded the plugin, as recovery sees it.
#pragma once

#include "client/application.h"

extern const tw_application tw_this_application;
