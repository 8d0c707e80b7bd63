#!/bin/bash
# SPDX-License-Identifier: BSD-2-Clause
# A driver written for the real card, the usnic provider built into conda-forge's libfabric, passes
# a checked ping-pong on the model: against itself, and against this provider.
. "${top_srcdir:?}/test/support/lib.sh"
# shellcheck source=scripts/common.sh
. "$top_srcdir/scripts/common.sh"
have_tools openmpi5 || skip "conda-forge's libfabric is missing: run scripts/setup openmpi5"
need_command fi_pingpong
in_testnet --hosts 2
make_scratch
ping_pong=$top_builddir/test/model/ping-pong
built_in=(env -u FI_PROVIDER_PATH "LD_LIBRARY_PATH=$USNIC_TOOLS/openmpi5/lib"
	ASAN_OPTIONS=detect_leaks=0)

# side HOST STACK ARGUMENT...: STACK is "sock", "vic", or "builtin:MODULE".
side() {
	local log=$scratch/$1 seed=$((round + $1)) status=0 version

	case $2 in
	sock)
		version='2\.'
		FI_USNIC_DRIVER=sock on-host "$1" "$ping_pong" "${@:3}"
		;;
	vic)
		version='2\.'
		FI_USNIC_DRIVER=vic on-host "$1" vic-model --seed "$seed" --strict --verbose \
			"$ping_pong" "${@:3}"
		;;
	builtin:*)
		version='1\.0'
		on-host "$1" vic-model --module "${2#*:}" --seed "$seed" --allow-leaks --verbose \
			"${built_in[@]}" "$ping_pong" "${@:3}"
		;;
	esac >"$log" 2>&1 || status=$?
	((status == 0)) || fail "status $status from $*:"$'\n'"$(<"$log")"
	expect_match "^usnic $version" "$log"
	expect_match '^600 round trips checked' "$log"
	[[ $2 == sock ]] || expect_match ' 600 frames sent, 600 received' "$log"
}

# pair MODE STACK STACK
pair() {
	echo "$1: $2 with $3"
	round=$((${round-0} + 1))
	: >"$scratch/2"
	side 2 "$3" pong "$1" &
	await 20 grep -q '^ready' "$scratch/2"
	side 1 "$2" ping "$1"
	wait $!
}

for mode in prefix plain; do
	for module in mainline cisco-old cisco; do
		pair $mode builtin:$module builtin:$module
	done
done
pair blocking builtin:cisco builtin:cisco
pair prefix builtin:mainline sock
pair plain sock builtin:cisco
pair prefix builtin:cisco vic
pair plain builtin:mainline vic

# The same with nothing of ours but the model.
stock_test=(vic-model --allow-leaks "${built_in[@]}" fi_pingpong -p usnic -e dgram -c -S 1024 -I 200)
on-host 2 "${stock_test[@]}" &
await 20 is_listening 2 47592
on-host 1 "${stock_test[@]}" 10.77.0.2 >"$scratch/1"
wait $!
expect_match '^1k +200 +=200 ' "$scratch/1"
