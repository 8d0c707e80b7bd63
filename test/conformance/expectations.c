/* SPDX-License-Identifier: BSD-2-Clause */
/* What the man pages leave open, but programs written for other providers rely on. */
#include "test/msg/side.h"

#define CONNECTIONS 40

/* A server that accepts clients one by one reads its EQ in that order. */
static void a_server_is_connected_before_its_client_can_dial_again(void **state)
{
	struct side *server = side_listen(side_open());
	struct side *client = side_open();
	struct fid_ep *ep = side_dial(client, &server->node->name, NULL, 0);

	for (int i = 0; i < CONNECTIONS; i++) {
		struct fid_ep *taker = side_accept(server);

		await_event(client, FI_CONNECTED, ep);
		ep = side_dial(client, &server->node->name, NULL, 0);
		await_event(server, FI_CONNECTED, taker);
	}
}

static void both_ends_may_shut_down_and_then_await_the_event(void **state)
{
	struct side *server = side_listen(side_open());
	struct side *client = side_open();
	struct connection link = side_connect(client, server);

	assert_ok(fi_shutdown(link.client, 0));
	assert_ok(fi_shutdown(link.server, 0));
	await_event(client, FI_SHUTDOWN, link.client);
	await_event(server, FI_SHUTDOWN, link.server);
	assert_ok(fi_shutdown(link.client, 0));
	assert_no_event(client);
	assert_no_event(server);
}

static void an_accepted_endpoint_has_the_name_that_was_dialled(void **state)
{
	struct side *server = side_listen(side_open());
	struct connection link = side_connect(side_open(), server);
	struct sockaddr_in name;
	size_t size = sizeof(name);

	assert_ok(fi_getname(&link.server->fid, &name, &size));
	assert_memory_equal(&name, &server->node->name, sizeof(name));
}

static void add_one(void *cntr)
{
	fi_cntr_add(cntr, 1);
}

static void a_counter_with_default_attributes_can_be_waited_on(void **state)
{
	struct fid_cntr *cntr = rig_cntr(*state, (struct fi_cntr_attr){ .wait_obj = FI_WAIT_NONE });

	assert_int_equal(fi_cntr_wait(cntr, 1, MOMENT_MS), -FI_ETIMEDOUT);

	pthread_t adder = rig_later(add_one, cntr);
	int ret = fi_cntr_wait(cntr, 1, PATIENCE_MS);

	pthread_join(adder, NULL);
	assert_ok(ret);
}

/* Programs take a type in the answer as the only one there is, and change course. */
static void the_av_type_stays_open_unless_the_hints_choose(void **state)
{
	struct rig *rig = *state;

	assert_int_equal(rig->info->domain_attr->av_type, FI_AV_UNSPEC);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		side_test(a_server_is_connected_before_its_client_can_dial_again),
		side_test(both_ends_may_shut_down_and_then_await_the_event),
		side_test(an_accepted_endpoint_has_the_name_that_was_dialled),
		rig_test(a_counter_with_default_attributes_can_be_waited_on),
		rig_test(the_av_type_stays_open_unless_the_hints_choose),
	};

	return fixture_run_udp(tests, ARRAY_SIZE(tests), argv[1]);
}
