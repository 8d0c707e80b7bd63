#!/bin/bash
# SPDX-License-Identifier: BSD-2-Clause
# A driver written for the real card, the usnic provider built into conda-forge's libfabric, passes
# a checked ping-pong on the model: against itself, and against this provider.
. "${top_srcdir:?}/test/support/lib.sh"
library_dir=${LIBFABRIC2_PREFIX-}/lib
[[ -v LIBFABRIC2_PREFIX ]] || skip "LIBFABRIC2_PREFIX does not name conda-forge's libfabric 2"
in_testnet --hosts 2
make_scratch
ping_pong=$top_builddir/test/model/ping-pong

# side HOST STACK ARGUMENT...: STACK is "sock", or "builtin:MODULE".
side() {
	local log=$scratch/$1 seed=$((round + $1)) status=0 version

	case $2 in
	sock)
		version='2\.'
		FI_USNIC_DRIVER=sock on-host "$1" "$ping_pong" "${@:3}"
		;;
	builtin:*)
		version='1\.0'
		on-host "$1" vic-model --module "${2#*:}" --seed "$seed" --allow-leaks --verbose \
			env -u FI_PROVIDER_PATH "LD_LIBRARY_PATH=$library_dir" \
			ASAN_OPTIONS=detect_leaks=0 "$ping_pong" "${@:3}"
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
