#!/bin/bash
# SPDX-License-Identifier: BSD-2-Clause
# The vic driver under each kernel module, and with both answers to each of the model's choices.
. "${top_srcdir:?}/test/support/lib.sh"
in_testnet --hosts 2
make_scratch
export FI_USNIC_IFACE=eth0 FI_USNIC_DRIVER=vic
tests=$top_builddir/test/vic

model() {
	echo "== $*"
	on-host 1 vic-model --strict "$@"
}

yes=() no=()
for choice in zero-checksum-good fragment-checksum-good whole-bar turnaround share-vf slow-stop zero-gid; do
	yes+=(--choose "$choice=yes")
	no+=(--choose "$choice=no")
done

model --seed 1 "${yes[@]}" "$tests/queues"
model --seed 2 --module cisco "${no[@]}" "$tests/queues" '*will_not_stop*'
model --seed 3 --module cisco-old "$tests/queues" '*will_not_stop*'
model --seed 4 "${no[@]}" "$tests/direct" prefix
model --seed 5 --module cisco "${yes[@]}" "$tests/direct" plain

model --vfs 5 --choose zero-gid=yes "$top_builddir/usd_devinfo" >"$scratch/out"
for line in 'Device ID: +UCSC-PCIE-C40Q-03 \[VIC 1385\]' 'Firmware: +4\.1\(1d\)' 'VFs: +5$' \
	'QP per VF: +6$' 'Max QP: +30$' 'Max CQ: +30$' 'vic: +usable' \
	"MAC Address: +$(on-host 1 cat /sys/class/net/eth0/address)"; do
	expect_match "$line" "$scratch/out"
done

# The check that docs/vic.md gives to the owner of a card.
on-host 2 "$top_builddir/usd_ping" --server --time 60 >"$scratch/server" &
server=$!
await 10 grep -qs Listening "$scratch/server"
check=("$top_builddir/usd_ping" --driver vic --count 200 --timeout 2000 10.77.0.2)
model --verbose "${check[@]}" &>"$scratch/out" || fail "$(<"$scratch/out")"
expect_match ' [0-9]{3} frames sent, [0-9]{3} received' "$scratch/out"
expect_match '^Card: +carried [0-9]{3} of 40[0-9] ' "$scratch/out"

status=0
model --inject link-down@50 "${check[@]}" --timeout 200 &>"$scratch/out" || status=$?
((status == 3)) || fail "status $status though the card stopped: $(<"$scratch/out")"
expect_match 'The rest went through the kernel' "$scratch/out"
kill "$server"
