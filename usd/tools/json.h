/* SPDX-License-Identifier: BSD-2-Clause */
/* json-c calls that exit when memory runs out, and keep strings valid UTF-8. */
#ifndef USD_TOOLS_JSON_H
#define USD_TOOLS_JSON_H

#include <err.h>
#include <json_object.h>

#include "usd/tools/cli.h"

static inline json_object *made(json_object *value)
{
	if (!value)
		errx(EXIT_TROUBLE, "out of memory");
	return value;
}

/* These two return @value, which now belongs to its parent. */
static inline json_object *put(json_object *object, const char *key, json_object *value)
{
	return made(json_object_object_add(object, key, made(value)) ? NULL : value);
}

static inline json_object *append(json_object *array, json_object *value)
{
	return made(json_object_array_add(array, made(value)) ? NULL : value);
}

/* NULL becomes null. */
static inline void put_text(json_object *object, const char *key, const char *text)
{
	if (text)
		put(object, key, json_object_new_string(cli_utf8(text).text));
	else if (json_object_object_add(object, key, NULL))
		made(NULL);
}

#endif
