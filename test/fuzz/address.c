/* SPDX-License-Identifier: BSD-2-Clause */
/* Addresses as applications write them, and the node names of fi_av_insertsym(). */
#include "usnic/address.h"

#include <netdb.h>
#include <rdma/fabric.h>
#include <rdma/fi_errno.h>

#include "test/fuzz/fuzz.h"
#include "usnic/core/av_names.h"

static const char *const words[] = { "fi_sockaddr_in://",
				     "fi_sockaddr://",
				     "192.0.2.1",
				     "255.255.255.255",
				     ":65535",
				     ":",
				     "node",
				     "999999999",
				     "/" };

/* No name server is asked. */
int __real_getaddrinfo(const char *node, const char *service, const struct addrinfo *hints,
		       struct addrinfo **found);
__typeof__(getaddrinfo) __wrap_getaddrinfo;

int __wrap_getaddrinfo(const char *node, const char *service, const struct addrinfo *hints,
		       struct addrinfo **found)
{
	struct addrinfo numeric = *hints;

	numeric.ai_flags |= AI_NUMERICHOST | AI_NUMERICSERV;
	return __real_getaddrinfo(node, service, &numeric, found);
}

static void check_round_trip(uint32_t format, link_addr addr)
{
	size_t room = take_byte() % (2 * ADDRESS_TEXT_SIZE);
	size_t size = room;
	char *written = malloc(room);
	int ret = address_export(format, addr, written, &size);
	link_addr again;

	check(!(addr >> 48) && size <= ADDRESS_TEXT_SIZE);
	check(ret == (room < size ? -FI_ETOOSMALL : 0));
	if (!ret)
		check(!address_import(format, written, size, &again) && again == addr);
	else if (room && format == FI_ADDR_STR)
		check(strlen(written) == room - 1);
	free(written);
}

void fuzz_one(void)
{
	char *node = take_text(words, ARRAY_SIZE(words));
	char *service = take_text(words, ARRAY_SIZE(words));
	size_t size = take_byte() % 40;
	char *raw = malloc(size);
	link_addr addr;

	if (!address_import(FI_ADDR_STR, node, SIZE_MAX, &addr)) {
		check_round_trip(FI_ADDR_STR, addr);
		if (addr >> 16 && (uint16_t)addr)
			reached_goal();
	}
	if (!av_name_resolve(node, take_number(), *service ? service : NULL, &addr))
		check_round_trip(FI_SOCKADDR_IN, addr);

	uint32_t format = take_byte() % 16;

	take_bytes(raw, size);
	if (!address_import(format, raw, size, &addr))
		check_round_trip(format, addr);
	free(raw);
	free(service);
	free(node);
}
