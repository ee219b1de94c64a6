target_sources(tensorwire PRIVATE command.c inquiry.c json.c table.c)
