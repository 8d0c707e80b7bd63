#!/bin/bash
# SPDX-License-Identifier: BSD-2-Clause
# The VIC model's data path, choices, faults and files.
. "${top_srcdir:?}/test/support/lib.sh"
in_testnet --hosts 2
programs=$top_builddir/test/model
device=/sys/class/infiniband/usnic_0

on-host 1 vic-model --strict --seed 1 "$programs/behaviour" no
# That changed host 1's MAC.
on-host 1 ip link set eth0 address 58:ac:78:f2:8b:de
on-host 2 ip neighbour flush dev eth0
on-host 1 vic-model --strict --seed 4 --choose slow-stop=yes "$programs/behaviour" yes

# prints EXPECTED ARGUMENT...
prints() {
	local output

	output=$(on-host 1 vic-model "${@:2}")
	[[ $output == "$1" ]] || fail "'$output', not '$1', from ${*:2}"
}

on-host 1 ip link set eth0 address 58:ac:78:f2:8b:de
prints fe80:0000:0a4d:0001:5aac:78ff:fef2:8bde cat $device/ports/1/gids/0
prints fe80:0000:0a4d:0001:0200:00ff:fe00:0000 --choose zero-gid=yes cat $device/ports/1/gids/0
prints 3 --vfs 3 sh -c 'cat /sys/class/infiniband_verbs/uverbs*/device/infiniband/*/max_vf'
prints lots --inject sysfs=max_vf:lots cat $device/max_vf
prints gone sh -c "vic-model --inject sysfs=iface && ! test -e $device/iface && echo gone"
prints 6 --module Cisco cat $device/intr_per_vf
prints 1500 cat /sys/class/net/eth0/mtu

# Without the turnaround, a frame to ourselves never arrives.
status=0
on-host 1 vic-model --choose turnaround=no timeout 0.3 "$programs/mistake" none || status=$?
((status == 124)) || fail "status $status from a driver waiting for a frame that cannot come"

# Nested models give each host a card, for a program that changes only its network namespace.
on-host 1 vic-model --strict on-host 2 vic-model --inject no-vf \
	nsenter --net=/run/netns/h1 "$programs/mistake" none
