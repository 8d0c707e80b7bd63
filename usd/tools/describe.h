/* SPDX-License-Identifier: BSD-2-Clause */
/* The three forms in which usd_devinfo shows a device. */
#ifndef USD_TOOLS_DESCRIBE_H
#define USD_TOOLS_DESCRIBE_H

#include <json_object.h>
#include <usd.h>

void describe_briefly(const struct usd_device_attrs *device);
void describe_in_full(const struct usd_device_attrs *device);
void describe_as_json(const struct usd_device_attrs *device, json_object *object);

#endif
