#!/bin/bash
# SPDX-License-Identifier: BSD-2-Clause
# Each rule of the VIC model fails a driver that breaks it, and the model refuses bad usage.
. "${top_srcdir:?}/test/support/lib.sh"
in_testnet --hosts 2
make_scratch
mistake=$top_builddir/test/model/mistake

# expect STATUS REGEX COMMAND...
expect() {
	local status=0

	"${@:3}" >"$scratch/log" 2>&1 || status=$?
	((status == $1)) || fail "status $status, not $1, from ${*:3}:"$'\n'"$(<"$scratch/log")"
	expect_match "$2" "$scratch/log"
}

model() {
	on-host 1 vic-model "$@"
}

# breaks MISTAKE REGEX [OPTION]...
breaks() {
	expect 70 "^vic-model: FAIL: $2" model "${@:3}" "$mistake" "$1"
}

expect 0 '1 frames sent, 1 received' model --strict --verbose "$mistake" none
expect 0 'frames sent' model --verbose "$mistake" forgotten_node
expect 0 'frames sent' model --verbose --allow-leaks "$mistake" exit_early
expect 137 'frames sent' model --verbose --strict "$mistake" killed

breaks send_past_registration 'DMA outside registered memory: reading a send buffer'
breaks receive_after_deregistering 'DMA outside registered memory: writing a receive buffer'
breaks unregistered_ring 'DMA outside registered memory: reading a descriptor'
breaks unregistered_cq 'DMA outside registered memory: writing a completion'
breaks receive_after_unmapping 'DMA to memory that was unmapped'
breaks skipped_state 'illegal state change: QP 4000 from INIT to RTS'
breaks set_up_while_running 'illegal state change: the WQ .* while running'
breaks overrun_sends 'CQ overrun: 33 completions are due in the 32 entries'
breaks overrun_receives 'CQ overrun: 33 completions are due in the 32 entries'
breaks small_cq 'CQ overrun: 63 descriptors can complete into the 32 entries' --strict
breaks misaligned_ring 'bad registers: the WQ .* has 64 entries at 0x.*10,'
breaks foreign_cq 'bad registers: .* CQ 5, which the kernel has not given out'
breaks cq_not_set_up 'bad registers: .* which is not set up'
breaks posted_outside_ring 'bad registers: .* posted index 64'
breaks empty_send 'bad descriptor: a length of zero in the WQ'
breaks empty_receive 'bad descriptor: a length of zero in the RQ'
breaks reserved_kind 'bad descriptor: reserved bits in the RQ'
breaks oversize_frame 'bad descriptor: a frame above the MTU'
breaks early_doorbell 'bad descriptor: a doorbell before the end of a frame'
breaks forgotten_region 'leak: .* closed the node with 0 QPs, 0 CQs and 1 memory regions'
breaks exit_early 'leak: .* exited with 1 QPs, 2 CQs and 1 memory regions'
breaks forgotten_node 'leak: .* exited with the node open' --strict
breaks hang_after_mistake 'bad descriptor'
expect_no_match 'still alive' "$scratch/log"

# A mistake counts even in a descendant whose status is lost and which outlives the command.
expect 70 'FAIL: leak' model setsid --fork "$mistake" exit_early

expect 2 "unknown module 'linux'" model --module linux true
expect 2 "unknown answer 'maybe'" model --choose turnaround=maybe true
expect 2 'vfs takes a number from 1 to 64' model --vfs 65 true
expect 2 "cannot inject 'corrupt=some'" model --inject corrupt=some true
expect 2 "cannot inject 'gremlins'" model vic-model --inject gremlins
expect 2 'no model is running' model --inject link-down
expect 2 'already has a model' model vic-model true
expect 127 'no-such-program' model no-such-program

# The namespace around the hosts is not one of them, even with a veth of the right name.
ip link add eth0 type veth peer name other
expect 2 'not a test host' vic-model true
on-host 1 ip link delete eth0
on-host 1 ip link add eth0 type bridge
expect 2 "not a test host's veth" model true
