/* SPDX-License-Identifier: BSD-2-Clause */
#include "usnic/address.h"

#include <ctype.h>
#include <rdma/fabric.h>
#include <rdma/fi_errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "usnic/info/api.h"
#include "usnic/util/base.h"

#define SCHEME "fi_sockaddr_in://"
#define GENERIC_SCHEME "fi_sockaddr://"
#define SPACES " \t\r\n"
#define MAX_STRING_SIZE 256

static void write_text(const char *scheme, link_addr addr, char text[ADDRESS_TEXT_SIZE])
{
	struct in_addr ip = { address_to_usd(addr).ipaddr_be };
	char host[INET_ADDRSTRLEN];

	inet_ntop(AF_INET, &ip, host, sizeof(host));
	snprintf(text, ADDRESS_TEXT_SIZE, "%s%s:%u", scheme, host, (uint16_t)addr);
}

const char *address_text(link_addr addr, char text[ADDRESS_TEXT_SIZE])
{
	write_text("", addr, text);
	return text;
}

bool address_trim(const char **text, char *copy, size_t size)
{
	if (!*text)
		return true;

	const char *start = *text + strspn(*text, SPACES);
	size_t length = strlen(start);

	while (length && strchr(SPACES, start[length - 1]))
		length--;
	if (length >= size)
		return false;
	memcpy(copy, start, length);
	copy[length] = '\0';
	*text = length ? copy : NULL;
	return true;
}

static const char *skip_scheme(const char *text)
{
	if (!strncasecmp(text, SCHEME, strlen(SCHEME)))
		return text + strlen(SCHEME);
	if (!strncasecmp(text, GENERIC_SCHEME, strlen(GENERIC_SCHEME)))
		return text + strlen(GENERIC_SCHEME);
	return text;
}

/* [scheme://][host][:[port]], then any fields or query, which mean nothing to this provider. */
static int import_string(const char *text, size_t size, link_addr *addr)
{
	char host[INET_ADDRSTRLEN] = "";
	struct in_addr ip = { INADDR_ANY };
	unsigned long port = 0;

	size = MIN(size, MAX_STRING_SIZE);
	if (strnlen(text, size) == size)
		return -FI_EINVAL;

	const char *start = text + strspn(text, SPACES);
	const char *next = skip_scheme(start);
	size_t length = strspn(next, "0123456789.");

	if (length >= sizeof(host))
		return -FI_EINVAL;
	memcpy(host, next, length);
	next += length;
	if (next == start || (length && inet_pton(AF_INET, host, &ip) != 1))
		return -FI_EINVAL;
	if (*next == ':' && isdigit((unsigned char)*++next)) {
		char *end;

		port = strtoul(next, &end, 10);
		next = end;
	}
	if (port > UINT16_MAX || (*next != '/' && *next != '?' && next[strspn(next, SPACES)]))
		return -FI_EINVAL;
	*addr = address_from_usd((struct usd_addr){ ip.s_addr, htons((uint16_t)port) });
	return 0;
}

bool address_format_is_known(uint32_t format)
{
	return format == FI_FORMAT_UNSPEC || format == FI_SOCKADDR || format == FI_SOCKADDR_IN ||
	       format == API_SOCKADDR_IP || format == FI_ADDR_STR;
}

int address_import(uint32_t format, const void *from, size_t size, link_addr *addr)
{
	struct sockaddr_in sin;

	if (!from || !address_format_is_known(format))
		return -FI_EINVAL;
	if (format == FI_ADDR_STR)
		return import_string(from, size, addr);
	if (size < sizeof(sin))
		return -FI_EINVAL;
	memcpy(&sin, from, sizeof(sin)); /* packed arrays of addresses may be unaligned */
	if (sin.sin_family != AF_INET)
		return -FI_EINVAL;
	*addr = address_from_usd((struct usd_addr){ sin.sin_addr.s_addr, sin.sin_port });
	return 0;
}

int address_export(uint32_t format, link_addr addr, void *to, size_t *size)
{
	struct usd_addr parts = address_to_usd(addr);
	struct sockaddr_in sin = {
		.sin_family = AF_INET,
		.sin_port = parts.port_be,
		.sin_addr = { parts.ipaddr_be },
	};
	char text[ADDRESS_TEXT_SIZE];
	const void *whole = &sin;
	size_t room = to ? *size : 0;

	*size = sizeof(sin);
	if (format == FI_ADDR_STR) {
		write_text(SCHEME, addr, text);
		*size = strlen(text) + 1;
		if (room && room < *size)
			text[room - 1] = '\0';
		whole = text;
	}
	if (room)
		memcpy(to, whole, MIN(room, *size));
	return room < *size ? -FI_ETOOSMALL : 0;
}
