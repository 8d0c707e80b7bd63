/* SPDX-License-Identifier: BSD-2-Clause */
/* Processes on a NIC with two queues. veth has no ntuple rules, so its ethtool is mocked. */
#include <linux/ethtool.h>
#include <string.h>
#include <sys/mman.h>

#include "test/xdp/hosts.h"

#define TABLE_SIZE 4

/* Shared with child processes, as a NIC is. A flow_type of 0 marks a free place. */
static struct {
	bool has_rules;
	bool places_rules;
	struct ethtool_rx_flow_spec rules[TABLE_SIZE];
} * nic;

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the linker's names. */
int __real_usd_xdp_ethtool(int fd, const char *ifname, void *command);
int __wrap_usd_xdp_ethtool(int fd, const char *ifname, void *command);
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

static int list_rules(struct ethtool_rxnfc *request)
{
	uint32_t count = 0;

	for (uint32_t place = 0; place < TABLE_SIZE; place++) {
		if (!nic->rules[place].flow_type)
			continue;
		if (request->cmd == ETHTOOL_GRXCLSRLALL) {
			if (count == request->rule_cnt)
				return -EMSGSIZE;
			request->rule_locs[count] = place;
		}
		count++;
	}
	request->rule_cnt = count;
	request->data = TABLE_SIZE | (nic->places_rules ? RX_CLS_LOC_SPECIAL : 0);
	return 0;
}

static int insert_rule(struct ethtool_rx_flow_spec *rule)
{
	if (nic->places_rules) {
		if (rule->location != RX_CLS_LOC_ANY)
			return -EINVAL;
		for (rule->location = 0; rule->location < TABLE_SIZE; rule->location++)
			if (!nic->rules[rule->location].flow_type)
				break;
	}
	if (rule->location >= TABLE_SIZE)
		return -EINVAL;
	nic->rules[rule->location] = *rule;
	return 0;
}

int __wrap_usd_xdp_ethtool(int fd, const char *ifname, void *command)
{
	struct ethtool_rxnfc *request = command;

	switch (nic->has_rules ? *(uint32_t *)command : 0) {
	case ETHTOOL_GRXCLSRLCNT:
	case ETHTOOL_GRXCLSRLALL:
		return list_rules(request);
	case ETHTOOL_SRXCLSRLINS:
		return insert_rule(&request->fs);
	case ETHTOOL_GRXCLSRULE:
	case ETHTOOL_SRXCLSRLDEL:
		if (request->fs.location >= TABLE_SIZE ||
		    !nic->rules[request->fs.location].flow_type)
			return -EINVAL;
		if (request->cmd == ETHTOOL_GRXCLSRULE)
			request->fs = nic->rules[request->fs.location];
		else
			nic->rules[request->fs.location].flow_type = 0;
		return 0;
	default:
		return __real_usd_xdp_ethtool(fd, ifname, command);
	}
}

static int reset_nic(void **state)
{
	memset(nic, 0, sizeof(*nic));
	nic->has_rules = true;
	take_warnings("");
	return 0;
}

/* The queue that the one rule for @port of host 1 leads to, or -1 for no rule. */
static int steered_to(uint16_t port)
{
	int queue = -1;

	for (int place = 0; place < TABLE_SIZE; place++) {
		const struct ethtool_rx_flow_spec *rule = &nic->rules[place];

		if (rule->flow_type != UDP_V4_FLOW || rule->h_u.udp_ip4_spec.pdst != htons(port) ||
		    rule->h_u.udp_ip4_spec.ip4dst != host_addr(1, 0).ipaddr_be)
			continue;
		assert_int_equal(queue, -1);
		assert_int_equal(rule->m_u.udp_ip4_spec.pdst, UINT16_MAX);
		assert_int_equal(rule->m_u.udp_ip4_spec.ip4dst, UINT32_MAX);
		queue = (int)rule->ring_cookie;
	}
	return queue;
}

static void processes_share_the_program_and_each_has_a_queue(void **state)
{
	enum usd_driver driver;
	pid_t first = start_echo(7000, &driver);
	uint32_t program = attached_program(1);
	struct end second = open_end(1, USD_DRIVER_XDP, 7001);
	pid_t third;

	assert_int_equal(driver, USD_DRIVER_XDP);
	assert_int_equal(driver_of(second), USD_DRIVER_XDP);
	assert_int_equal(attached_program(1), program);
	assert_int_equal(steered_to(7000), 1);
	assert_int_equal(steered_to(7001), 0);
	assert_int_equal(take_warnings(""), 0);

	third = start_echo(7002, &driver);
	assert_int_equal(driver, USD_DRIVER_SOCK);
	assert_int_equal(steered_to(7002), -1);
	kill_child(third);

	kill_child(first);
	assert_int_equal(attached_program(1), program);
	close_end(second);
	assert_int_equal(steered_to(7001), -1);
	assert_int_equal(attached_program(1), 0);
}

/* Across veth a packet arrives on the queue that it was sent on: here, 1. */
static void successor_of_a_killed_process_takes_only_its_own_ports(void **state)
{
	enum usd_driver driver;
	pid_t killed = start_echo(7000, &driver);
	pid_t survivor = start_echo(7001, &driver);
	struct end successor;
	struct end bystander;
	struct end far;

	nic->has_rules = false;
	far = open_end(2, USD_DRIVER_XDP, 0);
	nic->has_rules = true;
	expect_echo(far, 7000);
	expect_echo(far, 7001);
	kill_child(killed);
	expect_echo(far, 7001);

	bystander = open_end(1, USD_DRIVER_SOCK, 7000);
	introduce(bystander, far);
	successor = open_end(1, USD_DRIVER_XDP, 7002);
	assert_int_equal(steered_to(7002), 1);
	for (uint32_t i = 0; i < 20; i++) {
		exchange(far, bystander, 100, i);
		exchange(far, successor, 100, i);
	}
	assert_int_equal(driver_of(successor), USD_DRIVER_XDP);
	assert_in_range(stats_of(successor).rx_via_kernel, 0, 4);
	kill_child(survivor);
	close_end(successor);
	close_end(bystander);
	close_end(far);
}

static void leftover_rules_go_and_others_stay(void **state)
{
	struct ethtool_rx_flow_spec other_address;
	struct ethtool_rx_flow_spec dropping;
	enum usd_driver driver;
	struct end end;

	kill_child(start_echo(7000, &driver));
	assert_int_equal(steered_to(7000), 1);
	other_address = dropping = nic->rules[TABLE_SIZE - 1];
	other_address.h_u.udp_ip4_spec.ip4dst = host_addr(9, 0).ipaddr_be;
	dropping.h_u.udp_ip4_spec.pdst = htons(53);
	dropping.ring_cookie = RX_CLS_FLOW_DISC;
	nic->rules[0] = other_address;
	nic->rules[2] = dropping;

	kill_child(start_echo(7001, &driver));
	assert_int_equal(steered_to(7000), -1);
	end = open_end(1, USD_DRIVER_XDP, 7001);
	assert_int_equal(steered_to(7001), 1);
	close_end(end);
	assert_int_equal(steered_to(7001), -1);
	assert_memory_equal(&nic->rules[0], &other_address, sizeof(other_address));
	assert_memory_equal(&nic->rules[2], &dropping, sizeof(dropping));
}

static void fill_the_table(void)
{
	struct end ends[TABLE_SIZE + 1];

	for (uint16_t i = 0; i <= TABLE_SIZE; i++) {
		ends[i] = open_end(1, USD_DRIVER_XDP, 7000 + i);
		assert_int_equal(steered_to(7000 + i), i < TABLE_SIZE ? 1 : -1);
	}
	assert_int_equal(take_warnings("cannot steer port 7004"), 1);
	for (uint16_t i = 0; i <= TABLE_SIZE; i++) {
		close_end(ends[i]);
		assert_int_equal(steered_to(7000 + i), -1);
	}
}

static void full_table_warns_whoever_places_the_rules(void **state)
{
	fill_the_table();
	nic->places_rules = true;
	fill_the_table();
}

static void without_rules_other_queues_come_through_the_socket(void **state)
{
	enum usd_driver driver;
	struct end near;
	struct end far;
	pid_t first;

	nic->has_rules = false;
	first = start_echo(7000, &driver);
	near = open_end(1, USD_DRIVER_XDP, 7001);
	assert_int_equal(take_warnings("ntuple on"), 1);
	assert_int_equal(driver_of(near), USD_DRIVER_XDP);
	far = open_end(2, USD_DRIVER_XDP, 0);
	introduce(near, far);
	for (uint32_t i = 0; i < 100; i++) {
		send_pattern(far, near.addr, 8, i);
		assert_int_equal(poll_for(near).length, 8);
	}
	assert_true(stats_of(near).rx_via_kernel > 90);
	kill_child(first);
	close_end(near);
	close_end(far);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test_setup(processes_share_the_program_and_each_has_a_queue, reset_nic),
		cmocka_unit_test_setup(successor_of_a_killed_process_takes_only_its_own_ports,
				       reset_nic),
		cmocka_unit_test_setup(leftover_rules_go_and_others_stay, reset_nic),
		cmocka_unit_test_setup(full_table_warns_whoever_places_the_rules, reset_nic),
		cmocka_unit_test_setup(without_rules_other_queues_come_through_the_socket,
				       reset_nic),
	};

	need_hosts(argv[0], "1500", "2");
	nic = mmap(NULL, sizeof(*nic), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	assert_ptr_not_equal(nic, MAP_FAILED);
	return cmocka_run_group_tests(tests, NULL, NULL) != 0;
}
