target_sources(tensorwire PRIVATE command.c)
